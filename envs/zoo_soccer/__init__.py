"""One-against-one soccer, batched and compiled."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_envs(register: Callable[..., None]) -> None:
    register(
        "soccer",
        "zoo_soccer.env:Soccer",
        summary="One against one: the first goal wins",
        vector="zoo_soccer.env:SoccerBatch",
        scripted={
            "weak": "zoo_soccer.scripted:Weak",
            "strong": "zoo_soccer.scripted:Strong",
            "presser": "zoo_soccer.presser:Presser",
        },
        held_out=["presser"],
    )


@zoo.hookimpl
def zoo_register_networks(register: Callable[..., None]) -> None:
    register(
        "soccer",
        "zoo_soccer.network:egocentric",
        summary="Dense layers with extra features relative to a soccer player's heading",
    )
