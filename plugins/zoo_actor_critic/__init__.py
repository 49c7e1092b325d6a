"""On-policy actor-critic agents."""

from collections.abc import Callable

import zoo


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
