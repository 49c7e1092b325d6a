"""Averages an agent's metrics over the updates of one iteration."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor


class MetricAverages:
    def __init__(self) -> None:
        self._values: dict[str, list[Tensor | float]] = defaultdict(list)

    def add(self, metrics: Mapping[str, Tensor | float | None]) -> None:
        """Record one update's metrics. A None is left out."""
        for name, value in metrics.items():
            if value is not None:
                self._values[name].append(value.detach() if isinstance(value, Tensor) else value)

    def pop(self) -> dict[str, float]:
        """Return the mean of each metric since the last call."""
        means = {
            name: sum(map(float, values)) / len(values) for name, values in self._values.items()
        }
        self._values.clear()
        return means
