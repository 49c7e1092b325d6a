"""Averages an agent's metrics over the updates of one iteration."""

from collections.abc import Mapping

from torch import Tensor

from zoo.recording import defer

Metrics = Mapping[str, Tensor | float | None]


class MetricAverages:
    def __init__(self) -> None:
        self._updates: list[Metrics] = []

    def add(self, metrics: Metrics) -> None:
        """Record one update's metrics. A None is left out."""
        detached = {
            k: v.detach().reshape(()) if isinstance(v, Tensor) else v for k, v in metrics.items()
        }
        defer(self._append, detached)

    def _append(self, metrics: Metrics) -> None:
        self._updates.append(metrics)

    def pop(self) -> dict[str, float]:
        """Return the mean of each metric since the last call."""
        totals: dict[str, float] = {}
        counts: dict[str, int] = {}
        for metrics in self._updates:
            for name, value in metrics.items():
                if value is None:
                    continue
                if name in totals:
                    totals[name] += float(value)
                    counts[name] = counts.get(name, 1) + 1
                else:
                    totals[name] = float(value)
        self._updates.clear()
        for name, count in counts.items():
            totals[name] /= count
        return totals
