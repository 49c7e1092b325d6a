"""An analysis that `zoo analyze` plots: ratios of the counters that an agent logs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Counters = Sequence[str]  # the names of counters, which are summed


@dataclass(frozen=True)
class Analysis:
    """An agent logs the running total of the counter NAME as the metric "count/NAME"."""

    title: str
    unit: str | Callable[[Mapping[str, Any]], str]
    """The unit, or a function that returns it from a run's settings, keyed by dotted names."""
    curves: Mapping[str, tuple[Counters, Counters]]
    """The numerator and the denominator of each curve, by its name."""
    needs: str
    """The counter without which a run is left out."""
    scale: float = 1
    unit_settings: Sequence[str] = ()
    """The settings that decide what the unit means."""
    marks: Sequence[float] = ()
    """If set, the analysis is a table of the values at these fractions of a run."""
