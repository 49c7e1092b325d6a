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
    register("replay", "zoo_buffers.replay:ReplayBuffer", summary="A ring, sampled uniformly")
    register(
        "prioritized",
        "zoo_buffers.prioritized:PrioritizedBuffer",
        summary="A ring that deals surprising rows more often",
    )
