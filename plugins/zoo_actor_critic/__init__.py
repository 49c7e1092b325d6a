"""A2C and PPO."""

from collections.abc import Callable

import lazy_loader

import zoo

# `dir` stays as it is, as pluggy finds the hooks through it. __init__.pyi lists the public names.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    register("a2c", "zoo_actor_critic.a2c:A2C", summary="Advantage actor-critic")
    register("ppo", "zoo_actor_critic.ppo:PPO", summary="Proximal policy optimisation")


@zoo.hookimpl
def zoo_register_policies(register: Callable[..., None]) -> None:
    register(
        "actor-critic",
        "zoo_actor_critic.policy:ActorCriticPolicy",
        summary="A categorical or Gaussian actor, with its critic",
    )
