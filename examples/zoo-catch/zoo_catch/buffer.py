"""A ring buffer whose rows are drawn less often as they age."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import zoo


class RecentBuffer(zoo.Buffer):
    """A row's sampling probability falls linearly, from the newest row to the oldest."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        super().__init__(capacity, rng)
        self.columns: dict[str, Tensor] = {}
        self.added = 0

    def add(self, rows: dict[str, Tensor]) -> None:
        count = min(len(next(iter(rows.values()))), self.capacity)
        indices = (self.added + torch.arange(count)) % self.capacity
        for name, new in rows.items():
            if name not in self.columns:
                self.columns[name] = new.new_zeros(self.capacity, *new.shape[1:])
            self.columns[name] = self.columns[name].to(new.device)  # checkpoints load on the CPU
            self.columns[name][indices] = new[-count:]
        self.added += count

    def sample(self, size: int) -> dict[str, Tensor]:
        ages = self.rng.integers(len(self), size=(2, size)).min(0)  # the younger of two
        indices = torch.from_numpy((self.added - 1 - ages) % self.capacity)
        return {name: column[indices] for name, column in self.columns.items()}

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def state_dict(self) -> dict[str, Any]:
        return {"columns": self.columns, "added": self.added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.columns, self.added = state["columns"], state["added"]
