"""Turns training episodes into the points of a learning curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.envs.wrappers.monitor import Episodes
from zoo.state import State

EPISODES, POINTS = 100, 100  # by default, the most in a point, and how many points to aim for


def means(names: Sequence[str], rows: Episodes) -> dict[str, float]:
    """Return the mean of each metric's finite values. A metric with none is left out."""
    finite = zip(names, (column[np.isfinite(column)] for column in rows.T), strict=True)
    return {name: float(values.mean()) for name, values in finite if len(values)}


class Curve:
    def __init__(self, names: Sequence[str], size: int | None, budget: int) -> None:
        """A point has `size` episodes. With None, slow episodes get points of fewer."""
        self.names, self._size = names, size or EPISODES
        self._widest = None if size else budget / POINTS  # in steps
        self._steps_at_last_point = 0
        self._latest = self._pending = np.empty((0, len(names)))

    def add(self, rows: Episodes, steps: int) -> list[dict[str, Any]]:
        """Add finished episodes, (episodes, metrics), and return the points that they complete."""
        self._latest = np.concatenate([self._latest, rows])[-self._size :]
        self._pending = np.concatenate([self._pending, rows])
        points = []
        while len(self._pending) >= self._size:
            points.append(self._point(self._pending[: self._size]))
            self._pending = self._pending[self._size :]
        if not points and self._widest and steps - self._steps_at_last_point >= self._widest:
            points, self._pending = self.remainder(), self._pending[:0]
        if points:
            self._steps_at_last_point = steps
        return points

    def remainder(self) -> list[dict[str, Any]]:
        """Return the incomplete last point, if there is one."""
        return [self._point(self._pending)] if len(self._pending) else []

    def latest(self) -> dict[str, float]:
        return means(self.names, self._latest)

    def longest(self) -> float:
        """Return the length in steps of the longest recent episode."""
        return float(self._latest[:, 1].max(initial=0))

    def _point(self, rows: Episodes) -> dict[str, Any]:
        return {"episodes": len(rows), "metrics": means(self.names, rows)}

    def state_dict(self) -> State:
        return {"open": self._pending, "latest": self._latest, "steps": self._steps_at_last_point}

    def load_state_dict(self, state: State) -> None:
        self._pending, self._latest = state["open"], state["latest"]
        self._steps_at_last_point = state.get("steps", 0)
        if self._pending.shape[1:] == (len(self.names) - 1,):  # format 1 has no is_success
            padded = (
                np.c_[rows, np.full(len(rows), np.nan)] for rows in (self._pending, self._latest)
            )
            self._pending, self._latest = padded
        if {self._pending.shape[1:], self._latest.shape[1:]} != {(len(self.names),)}:
            raise ValueError(f"its episodes do not have the metrics {', '.join(self.names)}")
