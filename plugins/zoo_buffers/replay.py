"""The uniform replay buffer of off-policy agents."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo.nn import require_memory
from zoo.recording import unchanged


class ReplayBuffer(zoo.Buffer):
    """A ring buffer on the device of its rows, sampled uniformly with replacement."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        super().__init__(capacity, rng)
        self._columns: dict[str, Tensor] = {}
        self.arrays: dict[str, NDArray[Any]] = {}  # the same on the CPU, where numpy is quicker
        self._added = 0

    def add(self, rows: dict[str, Tensor]) -> None:
        if not self.arrays:
            self._allocate(rows)
        first, count = self._added % self.capacity, self._count(rows)
        if self.arrays:
            fits = first + count <= self.capacity
            places = slice(first, first + count) if fits else self._next_indices(rows)
            for name, new in rows.items():
                self.arrays[name][places] = new.numpy(force=new.requires_grad)[-count:]
        else:
            indices = torch.from_numpy(self._next_indices(rows))
            for name, new in rows.items():
                self._columns[name][indices] = new[-count:]
        self._added += count

    def _count(self, rows: dict[str, Tensor]) -> int:
        return min(next(iter(rows.values())).shape[0], self.capacity)

    def _next_indices(self, rows: dict[str, Tensor]) -> NDArray[np.int64]:
        return (self._added + np.arange(self._count(rows))) % self.capacity

    def _allocate(self, rows: dict[str, Tensor]) -> None:
        """Allocate the columns at full capacity, on the first add and the first after a resume."""
        for name, new in rows.items():
            old = self._columns.get(name, new[:0])
            if len(old) < self.capacity or old.device != new.device:
                needed = self.capacity * sum(column[0].nbytes for column in rows.values())
                held = sum(c.nbytes for c in self._columns.values() if c.device == new.device)
                what = f"A buffer of {self.capacity:,} rows"
                require_memory(needed, what, new.device, allocated=held)
                self._columns[name] = new.new_empty(self.capacity, *new.shape[1:])
                self._columns[name][: len(old)] = old
        self.arrays = {name: each.numpy() for name, each in self._columns.items() if each.is_cpu}

    def sample(self, size: int) -> dict[str, Tensor]:
        return self._rows_at(self.draw(size))

    def indices(self, size: int) -> Tensor | None:
        is_plain = self.arrays and unchanged(self, *SAMPLING)
        return torch.from_numpy(self.draw(size)) if is_plain else None

    def rows_at(self, indices: Tensor) -> dict[str, Tensor]:
        return {name: column.index_select(0, indices) for name, column in self._columns.items()}

    def draw(self, size: int) -> NDArray[np.int64]:
        """Return the indices of a sample. `rng.integers` takes several times as long."""
        return (self.rng.random(size) * len(self)).astype(np.int64)

    def _rows_at(self, indices: NDArray[np.int64]) -> dict[str, Tensor]:
        if self.arrays:
            return {name: torch.from_numpy(a.take(indices, 0)) for name, a in self.arrays.items()}
        return self.rows_at(torch.from_numpy(indices).to(next(iter(self._columns.values())).device))

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def state_dict(self) -> dict[str, Any]:
        filled = {name: column[: len(self)] for name, column in self._columns.items()}
        return {"columns": filled, "added": self._added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._columns, self.arrays, self._added = state["columns"], {}, state["added"]


SAMPLING = ReplayBuffer.sample, ReplayBuffer._rows_at
