"""Deep Q-learning."""

from collections.abc import Callable

import lazy_loader

import zoo

# `dir` stays as it is, as pluggy finds the hooks through it. __init__.pyi lists the public names.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    register("dqn", "zoo_dqn.dqn:DQN", summary="Double, dueling deep Q-learning")


@zoo.hookimpl
def zoo_register_policies(register: Callable[..., None]) -> None:
    register("deep-q", "zoo_dqn.policy:DQNPolicy", summary="Takes the action with the highest Q")
