"""A survival bonus that replaces the arbitrary offset of the critic's scores.

The critic's loss leaves the offset of its scores free. Where episodes terminate, that offset would
pay for ending them or for dragging them out, whatever the expert does (Kostrikov et al., 2019).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

WINDOW = 2000  # the policy's termination rate averages over about this many recent steps
MAX_BONUS = 2.0  # in standard deviations of the critic's scores


def survival_bonus(policy_rate: float, expert_rate: float) -> float:
    """Return each step's bonus: positive if the policy terminates more often than the expert."""
    return MAX_BONUS * (policy_rate - expert_rate) / (policy_rate + expert_rate)


class Survival:
    """Replaces the critic's offset with a bonus that pulls terminations to the expert's rate."""

    def __init__(self, expert_terminations: NDArray[np.bool_]) -> None:
        self._expert_rate = float(expert_terminations.mean())
        self._terminations = self._steps = 0.0
        self.mean_score = 0.0
        """The critic's mean score of the policy's latest steps."""

    def record(self, terminated: NDArray[np.bool_]) -> None:
        decay = (1 - 1 / WINDOW) ** len(terminated)
        self._terminations = decay * self._terminations + int(terminated.sum())
        self._steps = decay * self._steps + len(terminated)

    def shift(self, score_std: float) -> float:
        """Return what to add to scores that were divided by `score_std`."""
        if not (self._terminations or self._expert_rate):
            return 0.0  # with no terminations, an offset favours no policy
        bonus = survival_bonus(self._terminations / self._steps, self._expert_rate)
        return bonus - self.mean_score / score_std

    def state_dict(self) -> dict[str, Any]:
        return {"terminations": self._terminations, "steps": self._steps, "mean": self.mean_score}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._terminations, self._steps = float(state["terminations"]), float(state["steps"])
        self.mean_score = float(state["mean"])
