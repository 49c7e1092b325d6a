"""DDPG and TD3."""

from collections.abc import Callable

import lazy_loader

import zoo

# `dir` stays as it is, as pluggy finds the hooks through it. __init__.pyi lists the public names.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    register("ddpg", "zoo_ddpg.ddpg:DDPG", summary="Deep deterministic policy gradient")
    register("td3", "zoo_ddpg.ddpg:TD3", summary="DDPG with twin critics and a delayed actor")


@zoo.hookimpl
def zoo_register_policies(register: Callable[..., None]) -> None:
    register(
        "ddpg", "zoo_ddpg.policy:DDPGPolicy", summary="A deterministic actor, with its critics"
    )
    register("ddpg-gumbel", "zoo_ddpg.gumbel:GumbelPolicy", summary="The same for Discrete actions")
