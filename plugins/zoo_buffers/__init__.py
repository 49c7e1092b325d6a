"""Buffers that agents choose by name."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_buffers(register: Callable[..., None]) -> None:
    register(
        "rollout",
        "zoo_buffers.rollout:RolloutBuffer",
        summary="The latest on-policy steps, sampled without replacement",
    )
    register("replay", "zoo_buffers.replay:ReplayBuffer", summary="A uniform ring buffer")
    register(
        "prioritized",
        "zoo_buffers.prioritized:PrioritizedBuffer",
        summary="A ring buffer, sampled in proportion to priorities",
    )
    register(
        "hindsight",
        "zoo_buffers.hindsight:HindsightBuffer",
        summary="For goal envs: replays steps as if what was reached later had been the goal",
    )
