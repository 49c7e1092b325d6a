"""Asks a goal env what it would have paid for other goals."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MOST_MISMATCHES = 0.01  # of all steps. Rounding may put a goal on the other side of a threshold.
FEWEST_STEPS = 256  # over which that fraction is taken

log = logging.getLogger("zoo")


class GoalRewards:
    """Calls the env's `compute_reward`, as long as that agrees with what the env's steps pay."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.are_usable = True
        self._steps = self._mismatches = self._successes = self._final_successes = 0

    def __call__(self, achieved: Array, desired: Array) -> Array:
        rewards = self._env.use_method("compute_reward", partial(_computed, achieved, desired))
        return np.asarray(rewards, np.float32)

    def ends(self, rewards: Array, goals: Array) -> Array:
        """Return which of these rewards would end an episode, as a success does in some envs."""
        if 2 * self._final_successes <= self._successes:
            return np.zeros(len(rewards), bool)
        return np.asarray(rewards == self(goals, goals))

    def check(self, achieved: Array, desired: Array, paid: Array, terminated: Array) -> None:
        """Take in real steps."""
        expected = self(achieved, desired)
        is_success = expected == self(desired, desired)
        self._steps += len(paid)
        self._mismatches += int(np.count_nonzero(~np.isclose(expected, paid, 1e-3, 0)))
        self._successes += int(np.count_nonzero(is_success))
        self._final_successes += int(np.count_nonzero(is_success & terminated))
        if self._mismatches > MOST_MISMATCHES * max(self._steps, FEWEST_STEPS):
            self.are_usable = False
            log.warning(
                "Hindsight replay is off: the env's steps do not pay what compute_reward("
                "achieved_goal, desired_goal, info) returns for an empty info. Have that method "
                "give the whole reward, or add --set agent.buffer=replay."
            )

    def state_dict(self) -> dict[str, Any]:
        counts = self._steps, self._mismatches, self._successes, self._final_successes
        return {"are_usable": self.are_usable, "counts": counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.are_usable = state["are_usable"]
        self._steps, self._mismatches, self._successes, self._final_successes = state["counts"]


def _computed(achieved: Array, desired: Array, compute_reward: Any) -> Array:
    """Return a reward for each row, or NaN if it needs an info. Many envs take one goal only."""
    infos = np.full(len(achieved), {})
    with suppress(Exception):
        if np.shape(rewards := compute_reward(achieved, desired, infos)) == infos.shape:
            return np.asarray(rewards)
    try:
        return np.reshape(list(map(compute_reward, achieved, desired, infos)), infos.shape)
    except LookupError:
        return np.full(infos.shape, np.nan)
