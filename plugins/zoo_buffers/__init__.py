"""Buffers that agents choose by name."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_buffers(register: Callable[..., None]) -> None:
    register(
        "rollout",
        "zoo_buffers.rollout:RolloutBuffer",
        summary="The latest on-policy steps, dealt out without replacement",
    )
