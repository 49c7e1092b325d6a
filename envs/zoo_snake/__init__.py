"""Snake, batched and compiled."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_envs(register: Callable[..., None]) -> None:
    register(
        "snake",
        "zoo_snake.env:Snake",
        summary="Eat, grow, and fill the board without crashing",
        vector="zoo_snake.env:SnakeBatch",
        scripted={"greedy": "zoo_snake.scripted:Greedy", "cycle": "zoo_snake.scripted:Cycle"},
    )


@zoo.hookimpl
def zoo_register_networks(register: Callable[..., None]) -> None:
    register("snake", "zoo_snake.network:focused", summary="Dense layers for the view of a snake")
