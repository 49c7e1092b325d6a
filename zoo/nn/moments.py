"""Running statistics that standardise observations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.recording import is_recording

FEW_NUMBERS = 50_000  # for fewer, numpy is quicker than torch
EPSILON = 1e-8  # added to a variance, which is 0 until its entry changes
ROUNDING = 1e-5  # an entry that varies by less than this fraction of its mean may be constant


class RunningMoments(nn.Module):
    """The mean and variance of all rows so far, merged batch by batch (Chan et al., 1979)."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, *shape: int, epsilon: float = EPSILON) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def update(self, rows: Tensor) -> None:
        if not rows.shape[0]:
            return
        arrays: Any = rows.detach(), self.count, self.mean, self.variance
        if rows.is_cpu and rows.numel() < FEW_NUMBERS and not is_recording():
            arrays = [each.numpy() for each in arrays]
        batch, count, mean, variance = arrays
        count += len(batch)
        weight, batch_mean = len(batch) / count, _mean_row(batch)
        shift, batch_variance = batch_mean - mean, _mean_row((batch - batch_mean) ** 2)
        variance += weight * (batch_variance - variance + (1 - weight) * shift**2)
        mean += weight * shift

    def forward(self, rows: Tensor) -> Tensor:
        """Standardise rows of shape (..., *shape), and clip them to -10..10."""
        return (rows - self.mean).mul_(self.inverse_scale()).clamp_(-10, 10)

    def inverse_scale(self) -> Tensor:
        return (self.variance + self.epsilon).rsqrt_()

    def forget(self, entries: Any) -> None:
        self.mean[entries], self.variance[entries] = 0, 1


class LimitedMoments(RunningMoments):
    """Raises an entry's scale until no value so far is standardised to more than `limit`.

    Otherwise an entry that seldom changes, such as a contact force, drowns out the others when it
    does. A large epsilon prevents that too, but only in one unit.
    """

    reach: Tensor  # the greatest distance from the mean

    def __init__(self, *shape: int, limit: float, epsilon: float = EPSILON) -> None:
        super().__init__(*shape, epsilon=epsilon)
        self.limit = limit
        self.register_buffer("reach", torch.zeros(shape))

    def update(self, rows: Tensor) -> None:
        if rows.shape[0]:
            self.variance.mul_(self.count > 0)  # or the first 1 would round a tiny variance away
            super().update(rows)
            self.reach.copy_(self.reach.maximum((rows.detach() - self.mean).abs().amax(0)))

    def inverse_scale(self) -> Tensor:
        least = (self.reach / self.limit).maximum(ROUNDING * self.mean.abs())
        return (self.variance + self.epsilon).maximum(least * least).rsqrt_()

    def forget(self, entries: Any) -> None:
        super().forget(entries)
        self.reach[entries] = 0


def _mean_row(rows: Any) -> Any:
    """numpy's own `sum` is several times slower over many short rows."""
    total = np.einsum("i...->...", rows) if isinstance(rows, np.ndarray) else rows.sum(0)
    return total / len(rows)
