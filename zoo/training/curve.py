"""Turns training episodes into the points of a learning curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.envs.monitor import Episodes
from zoo.state import State


def means(names: Sequence[str], rows: Episodes) -> dict[str, float]:
    """Each metric's mean over the episodes that have it. One that none has is left out."""
    columns = {
        name: column[np.isfinite(column)] for name, column in zip(names, rows.T, strict=True)
    }
    return {name: float(column.mean()) for name, column in columns.items() if len(column)}


class Curve:
    def __init__(self, names: Sequence[str], size: int) -> None:
        self.names, self._size = names, size
        self._latest = self._open = np.empty((0, len(names)))

    def add(self, rows: Episodes) -> list[dict[str, Any]]:
        """Take finished episodes, and give the points that they complete."""
        self._latest = np.concatenate([self._latest, rows])[-self._size :]
        self._open = np.concatenate([self._open, rows])
        points = []
        while len(self._open) >= self._size:
            points.append(self._point(self._open[: self._size]))
            self._open = self._open[self._size :]
        return points

    def remainder(self) -> list[dict[str, Any]]:
        """The short last point, if there is one."""
        return [self._point(self._open)] if len(self._open) else []

    def latest(self) -> dict[str, float]:
        return means(self.names, self._latest)

    def longest(self) -> float:
        """Return the steps of the longest of the latest episodes."""
        return float(self._latest[:, 1].max(initial=0))

    def _point(self, rows: Episodes) -> dict[str, Any]:
        return {"episodes": len(rows), "metrics": means(self.names, rows)}

    def state_dict(self) -> State:
        return {"open": self._open, "latest": self._latest}

    def load_state_dict(self, state: State) -> None:
        self._open, self._latest = state["open"], state["latest"]
        if {self._open.shape[1:], self._latest.shape[1:]} != {(len(self.names),)}:
            raise ValueError(f"its episodes do not have the metrics {', '.join(self.names)}")
