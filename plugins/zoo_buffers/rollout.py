"""The buffer of on-policy agents."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo.recording import unchanged


class RolloutBuffer(zoo.Buffer):
    """Holds the latest rows, and samples them without replacement until all have been used."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        super().__init__(capacity, rng)
        self._rows: dict[str, Tensor] = {}
        self._unsampled = np.empty(0, np.int64)

    def add(self, rows: dict[str, Tensor]) -> None:
        if self._rows and _count(rows) < self.capacity:
            rows = {k: torch.cat([self._rows[k].to(new.device), new]) for k, new in rows.items()}
        if _count(rows) > self.capacity:
            rows = {name: column[-self.capacity :] for name, column in rows.items()}
        self._rows, self._unsampled = rows, self._unsampled[:0]

    def sample(self, size: int) -> dict[str, Tensor]:
        if size == len(self):
            return self._rows
        if len(self._unsampled) < size:
            self._unsampled = self.rng.permutation(len(self))
        indices, self._unsampled = self._unsampled[:size], self._unsampled[size:]
        return {name: _take(column, indices) for name, column in self._rows.items()}

    _own_sample = sample

    def epoch(self, size: int) -> dict[str, Tensor] | None:
        if len(self._unsampled) >= size or not unchanged(self, RolloutBuffer._own_sample):
            return None
        if size == len(self):
            return {name: column[None] for name, column in self._rows.items()}
        order, used = self.rng.permutation(len(self)), len(self) - len(self) % size
        indices, self._unsampled = order[:used].reshape(-1, size), order[used:]
        return {name: _take(column, indices) for name, column in self._rows.items()}

    def __len__(self) -> int:
        return _count(self._rows)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self._rows, "deck": self._unsampled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rows, self._unsampled = state["rows"], state["deck"]


def _take(column: Tensor, indices: NDArray[np.int64]) -> Tensor:
    if column.is_cpu and not column.requires_grad:  # numpy takes half as long
        return torch.from_numpy(column.numpy().take(indices, 0))
    return column[torch.from_numpy(indices).to(column.device)]


def _count(rows: dict[str, Tensor]) -> int:
    return len(next(iter(rows.values()), ()))
