"""Asks a goal env what it would have paid for other goals."""

import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.nn import ReturnScale

Array = NDArray[Any]

MOST_MISMATCHES = 0.01  # of all steps. Rounding may put a goal on the other side of a threshold.
FEWEST_STEPS = 256  # over which that fraction is taken
FEWEST_SUCCESSES = 4  # Half of them may mismatch too. With sparse rewards, nothing else would.

log = logging.getLogger("zoo")


class GoalRewards:
    """Calls the env's `compute_reward`, as long as that agrees with what the env's steps pay."""

    def __init__(self, env: Any, scale: ReturnScale | None) -> None:
        self._env, self._scale = env, scale
        self.are_usable = True
        self._counts = Counter[str]()

    def __call__(self, achieved: Array, desired: Array) -> Array:
        rewards = self._env.use_method("compute_reward", partial(_computed, achieved, desired))
        return np.asarray(rewards, np.float32)

    def ends(self, rewards: Array, goals: Array) -> Array:
        """Return which of these rewards would end an episode, as a success does in some envs."""
        if 2 * self._counts["final successes"] <= self._counts["successes"]:
            return np.zeros(len(rewards), bool)
        return np.asarray(rewards == self(goals, goals))

    def check(self, achieved: Array, desired: Array, paid: Array, terminated: Array) -> Array:
        """Take in real steps, and return what they paid beyond the rewards for their goals."""
        expected, best = self(achieved, desired), self(desired, desired)
        if self._scale and np.isfinite(best).all():  # hindsight pays this from the start
            self._scale.admit(float(abs(best).max()))
        differs = ~np.isclose(expected, paid, 1e-3, 0)
        is_success, counts = (expected == best) | (paid == best), self._counts
        counts["steps"] += len(paid)
        counts["mismatches"] += int(differs.sum())
        counts["successes"] += int(is_success.sum())
        counts["final successes"] += int((is_success & terminated).sum())
        counts["mismatched successes"] += int((is_success & differs).sum())
        if self._is_refuted():
            self.are_usable = False
            log.warning(
                "Hindsight replay is off: the env's steps do not pay what compute_reward("
                "achieved_goal, desired_goal, info) returns for an empty info. Have that method "
                "give the whole reward, and override it in any wrapper that changes rewards or "
                "goals. Or add --set agent.buffer=replay."
            )
        return np.nan_to_num(np.where(differs, paid - expected, 0))

    def _is_refuted(self) -> bool:
        counts = self._counts
        if 2 * counts["mismatched successes"] > max(counts["successes"], FEWEST_SUCCESSES):
            return True
        return counts["mismatches"] > MOST_MISMATCHES * max(counts["steps"], FEWEST_STEPS)

    def state_dict(self) -> dict[str, Any]:
        return {"are_usable": self.are_usable, "counts": dict(self._counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.are_usable, self._counts = state["are_usable"], Counter(state["counts"])


def _computed(achieved: Array, desired: Array, compute_reward: Any) -> Array:
    """Return a reward for each row, or NaN if there is none. Many envs take one goal only."""
    infos = np.full(len(achieved), {})
    if len(achieved) not in achieved.shape[1:]:  # or such an env could take the rows for entries
        with suppress(Exception):
            if np.shape(rewards := compute_reward(achieved, desired, infos)) == infos.shape:
                return np.asarray(rewards)
    with suppress(Exception):  # as when it needs something in the info
        return np.reshape(list(map(compute_reward, achieved, desired, infos)), infos.shape)
    return np.full(infos.shape, np.nan)
