"""Checks that a declared mirror is a symmetry of the game."""

from typing import Any

import numpy as np

from zoo.envs.description import EnvBuilder
from zoo.protocols.capabilities import Snapshots
from zoo.protocols.mirror import Mirror
from zoo.testing.findings import Fault, Skip, require
from zoo.testing.traces import STEPS

MAX_MISMATCH_RATE = 0.2  # a step with a random event, such as new food, does not mirror


def _close(a: Any, b: Any) -> bool:
    return np.allclose(a, b, rtol=1e-4, atol=1e-4)


def check_mirror(builder: EnvBuilder) -> None:
    with builder.make() as wrapped, builder.make() as wrapped_twin:
        env: Any = wrapped.unwrapped
        twin: Any = wrapped_twin.unwrapped
        if (mirror := getattr(env, "mirror", None)) is None:
            raise Skip("It declares no mirror.")
        require(isinstance(mirror, Mirror), "Its `mirror` attribute has to be a zoo.Mirror.")
        env.action_space.seed(0)
        mirror.by_index(env.action_space)  # refuses one that does not fit the actions
        observation, _ = env.reset(seed=0)
        twin.reset(seed=1)
        for values, reflect, what in (
            (observation, mirror.observations, "an observation"),
            ([env.action_space.sample() for _ in range(32)], mirror.actions, "an action"),
        ):
            require(_close(reflect(reflect(values)), values), f"Mirroring {what} twice changes it.")
        if mirror.snapshot is None or not isinstance(env, Snapshots):
            raise Skip("Playing a mirrored game needs snapshots and Mirror(snapshot=...).")
        if builder.wrapping.action_masks:
            raise Skip("Playing a mirrored game would take illegal actions.")
        _play_both(env, twin, mirror, observation)


def _play_both(env: Any, twin: Any, mirror: Any, observation: Any) -> None:
    mismatches = 0
    for _ in range(STEPS):
        actual = twin.restore(mirror.snapshot(env.snapshot()))
        expected = mirror.observations(observation)
        if not _close(actual, expected):
            entries = np.flatnonzero(~np.isclose(actual, expected, rtol=1e-4, atol=1e-4))
            raise Fault(
                "A mirrored state does not show the mirrored observation. Check the order and "
                f"signs of the entries {entries[:8].tolist()}."
            )
        action = env.action_space.sample()
        observation, *outcome, _ = env.step(action)
        actual, *mirrored_outcome, _ = twin.step(mirror.actions(action)[()])
        matches = _close(actual, mirror.observations(observation))
        mismatches += not matches
        require(
            not matches or _close(outcome, mirrored_outcome),
            f"A step gave the reward, termination and truncation {outcome}, and its mirror image "
            f"gave {mirrored_outcome}. The rules have to be symmetric.",
        )
        if outcome[1] or outcome[2]:
            observation, _ = env.reset()
    require(
        mismatches <= MAX_MISMATCH_RATE * STEPS,
        f"In {mismatches} of {STEPS} steps, the mirrored action in the mirrored state did not give "
        "the mirrored result. Check action_order, action_signs and the symmetry of the rules.",
    )
