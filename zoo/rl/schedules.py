"""Values that follow `progress`, the fraction of the step budget that is used."""

from typing import Literal

from zoo.recording import computed


def linear(start: float, end: float, progress: float) -> float:
    """Go from `start` to `end` in equal steps, and stay there once `progress` passes 1."""
    return start + (end - start) * min(progress, 1)


def exponential(start: float, growth: float, progress: float) -> float:
    """Go from `start` to `start * growth` by equal factors."""
    return computed(float, start * growth**progress)


def lr_scale(schedule: Literal["linear", "constant"], progress: float) -> float:
    """Return the factor on a learning rate under the setting `agent.schedule`."""
    return linear(1, 0, progress) if schedule == "linear" else 1
