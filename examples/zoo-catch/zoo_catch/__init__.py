"""The game of catch, and a Q-learner for it."""

from collections.abc import Callable
from pathlib import Path

import zoo

Register = Callable[..., None]


@zoo.hookimpl
def zoo_register_envs(register: Register) -> None:
    register("catch", "zoo_catch.env:Catch", summary="Move the paddle under the falling ball")


@zoo.hookimpl
def zoo_register_agents(register: Register) -> None:
    register("q-learner", "zoo_catch.agent:QLearner", summary="Deep Q-learning")


@zoo.hookimpl
def zoo_register_policies(register: Register) -> None:
    register("catch-q", "zoo_catch.agent:QPolicy", summary="Takes the action of highest value")


@zoo.hookimpl
def zoo_register_buffers(register: Register) -> None:
    register("recent", "zoo_catch.buffer:RecentBuffer", summary="Favours the newest rows")


@zoo.hookimpl
def zoo_register_networks(register: Register) -> None:
    register("residual", "zoo_catch.network:Residual", summary="Dense layers with skip connections")


@zoo.hookimpl
def zoo_register_catalogs(register: Register) -> None:
    register("catch", Path(__file__).with_name("catalog.toml"))
