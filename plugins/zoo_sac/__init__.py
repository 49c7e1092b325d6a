"""Soft actor-critic."""

from collections.abc import Callable

import lazy_loader

import zoo

# `dir` stays as it is, as pluggy finds the hooks through it. __init__.pyi lists the public names.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    register("sac", "zoo_sac.sac:SAC", summary="Soft actor-critic, with an automatic temperature")


@zoo.hookimpl
def zoo_register_policies(register: Callable[..., None]) -> None:
    register(
        "soft-actor-critic",
        "zoo_sac.policy:SACPolicy",
        summary="A squashed Gaussian, with its critics",
    )
