"""Key-Door-Treasure, a grid with sparse rewards."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_envs(register: Callable[..., None]) -> None:
    register(
        "keydoor",
        "zoo_keydoor.env:KeyDoor",
        summary="Fetch the key, open the door and reach the treasure in time",
        vector="zoo_keydoor.env:KeyDoorBatch",
    )
