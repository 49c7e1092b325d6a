"""The uniform replay buffer of off-policy agents."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo.nn import is_image, require_memory
from zoo.recording import unchanged
from zoo_buffers.frames import FrameStore


class ReplayBuffer(zoo.Buffer):
    """A ring buffer on the device of its rows, sampled uniformly with replacement.

    Columns of images are on the host, where they share their frames.
    """

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        super().__init__(capacity, rng)
        self._columns: dict[str, Tensor] = {}
        self.arrays: dict[str, NDArray[Any]] = {}  # the same on the CPU, where numpy is quicker
        self._images: dict[str, FrameStore] = {}
        self._added = 0

    def add(self, rows: dict[str, Tensor]) -> None:
        first, count, plain = self._added % self.capacity, self._count(rows), rows
        if self._images or not self.arrays:
            plain = self._add_images(rows, self._next_indices(rows))
        if not self.arrays:
            self._allocate(plain)
        if self.arrays:
            fits = first + count <= self.capacity
            places = slice(first, first + count) if fits else self._next_indices(rows)
            for name, new in plain.items():
                self.arrays[name][places] = new.numpy(force=new.requires_grad)[-count:]
        else:
            indices = torch.from_numpy(self._next_indices(rows))
            for name, new in plain.items():
                self._columns[name][indices] = new[-count:]
        self._added += count

    def _add_images(self, rows: dict[str, Tensor], indices: NDArray[np.int64]) -> dict[str, Tensor]:
        """Store the columns that hold images, and return the others."""
        for name, column in rows.items():
            if is_image(column.shape[1:]):
                images = column[-len(indices) :].numpy(force=True)
                if name not in self._images:
                    self._images[name] = self._store_for(images)
                self._images[name].put(name, indices, images)
        return {name: column for name, column in rows.items() if name not in self._images}

    def _store_for(self, images: NDArray[Any]) -> FrameStore:
        layout = images.shape[1:], images.dtype
        shared = (store for store in self._images.values() if store.layout == layout)
        return next(shared, None) or FrameStore(self.capacity, *layout)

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
        is_plain = self.arrays and not self._images and unchanged(self, *SAMPLING)
        return torch.from_numpy(self.draw(size)) if is_plain else None

    def rows_at(self, indices: Tensor) -> dict[str, Tensor]:
        return {name: column.index_select(0, indices) for name, column in self._columns.items()}

    def draw(self, size: int) -> NDArray[np.int64]:
        """Return the indices of a sample. `rng.integers` takes several times as long."""
        return (self.rng.random(size) * len(self)).astype(np.int64)

    def _rows_at(self, indices: NDArray[np.int64]) -> dict[str, Tensor]:
        if self.arrays:
            rows = {name: torch.from_numpy(a.take(indices, 0)) for name, a in self.arrays.items()}
        else:
            rows = self.rows_at(torch.from_numpy(indices).to(self._device()))
        return rows | {name: self.column_at(name, indices) for name in self._images}

    def column_at(self, name: str, indices: NDArray[np.int64]) -> Tensor:
        if name in self._images:
            return torch.from_numpy(self._images[name].take(name, indices)).to(self._device())
        return self._columns[name][torch.from_numpy(indices).to(self._device())]

    def _device(self) -> torch.device:
        return next((column.device for column in self._columns.values()), torch.device("cpu"))

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def state_dict(self) -> dict[str, Any]:
        filled = {name: column[: len(self)] for name, column in self._columns.items()}
        images = [store.state_dict(len(self)) for store in dict.fromkeys(self._images.values())]
        return {"columns": filled, "images": images, "added": self._added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.arrays, self._added = {}, state["added"]
        stores = (FrameStore.from_state(self.capacity, each) for each in state.get("images", ()))
        self._images = {name: store for store in stores for name in store.slots}
        # Formats 1 and 2 have whole images among the columns.
        self._columns = self._add_images(state["columns"], np.arange(len(self)))


SAMPLING = ReplayBuffer.sample, ReplayBuffer._rows_at
