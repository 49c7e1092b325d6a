"""The unit in which an off-policy agent measures rewards."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

LARGEST_RETURN = 5.0  # in that unit
TINY = 1e-30  # Smaller returns count as none, as float32 would soon round them to 0.


class ReturnScale(nn.Module):
    """Divides rewards by the standard deviation of the discounted returns so far.

    The divisor is raised where a return would otherwise exceed 5, as in SimbaV2 (Lee et al., 2025).
    It has no epsilon, so rewards in any unit give the same result.
    """

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self._count = self._mean = self._variance = self._largest = 0.0

    def update(self, returns: NDArray[np.float64]) -> None:
        self._count += len(returns)
        weight, shift = len(returns) / self._count, returns - self._mean
        moved = weight * float(shift.sum()) / len(returns)
        self._variance += weight * (float(shift @ shift) / len(returns) - self._variance) - moved**2
        self._mean += moved
        self._reach(float(abs(returns).max()))

    def admit(self, reward: float) -> None:
        """Make the unit at least this large, for a reward that is replayed but was never paid."""
        self._reach(LARGEST_RETURN * abs(reward))

    def _reach(self, size: float) -> None:
        self._largest = max(self._largest, size)
        scale = max(abs(self._variance) ** 0.5, self._largest / LARGEST_RETURN)
        self.scale.fill_(scale if scale > TINY else 1)

    def forward(self, rewards: Tensor) -> Tensor:
        return rewards / self.scale

    def get_extra_state(self) -> list[float]:
        return [self._count, self._mean, self._variance, self._largest]

    def set_extra_state(self, state: list[float]) -> None:
        self._count, self._mean, self._variance, self._largest = map(float, state)
