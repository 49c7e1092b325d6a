"""A bonus for rarely seen observations."""

from collections.abc import Mapping
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn

from zoo_actor_critic.returns import Array

SLOTS = 2**18


class Visits(nn.Module):
    """Counts observations by their hash, so that it never grows. It suits envs with few states."""

    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(SLOTS, dtype=torch.int32))

    def forward(self, parts: Mapping[str, Tensor]) -> Array:
        """Count a batch, and give 1 / sqrt(visits) for each of its observations."""
        rows = zip(*(part.numpy(force=True) for part in parts.values()), strict=True)
        slots = [crc32(b"".join(part.tobytes() for part in row)) % SLOTS for row in rows]
        np.add.at(self.counts.numpy(), slots, 1)
        return np.asarray(self.counts.numpy()[slots] ** -0.5)
