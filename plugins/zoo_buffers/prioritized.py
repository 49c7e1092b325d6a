"""Prioritised replay (Schaul et al., 2016), in O(log n) for each row."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo_buffers.replay import ReplayBuffer

Tree = NDArray[np.float64]  # node i is the sum of nodes 2i and 2i + 1, and the second half are rows


@zoo.compiled()
def _assign(
    tree: Tree, least: NDArray[np.float32], places: NDArray[np.int64], priorities: Tree
) -> None:
    """`least` is a tree like `tree`, of minima."""
    for i, place in enumerate(places):
        node = len(tree) // 2 + place
        tree[node] = least[node] = priorities[i]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]
            least[node] = min(least[2 * node], least[2 * node + 1])


@zoo.compiled()
def _find(tree: Tree, amounts: NDArray[np.float64]) -> NDArray[np.int64]:
    """The row at which the running sum of priorities passes each amount."""
    places = np.empty(len(amounts), np.int64)
    for i, amount in enumerate(amounts):
        node = 1
        while node < len(tree) // 2:
            node *= 2
            if amount >= tree[node] and tree[node + 1] > 0:  # rounding must reach no empty row
                amount -= tree[node]
                node += 1
        places[i] = node - len(tree) // 2
    return places


class PrioritizedBuffer(ReplayBuffer):
    """Draws rows in proportion to their priorities. A new row gets the highest one so far."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        super().__init__(capacity, rng)
        self._tree, self._highest = np.zeros(2 * capacity), 1.0
        self._least = np.full(2 * capacity, np.inf, np.float32)
        self._drawn = np.empty(0, np.int64)

    def add(self, rows: dict[str, Tensor]) -> None:
        places = self._next_places(rows)
        super().add(rows)
        _assign(self._tree, self._least, places, np.full(len(places), self._highest))

    def sample(self, size: int) -> dict[str, Tensor]:
        total = self._tree[1]
        self._drawn = _find(self._tree, (np.arange(size) + self.rng.random(size)) * total / size)
        rows, chances = self._rows_at(self._drawn), self._tree[self.capacity + self._drawn] / total
        device = next(iter(rows.values())).device
        return rows | {"chances": torch.as_tensor(chances, dtype=torch.float32, device=device)}

    def prioritize(self, priorities: Tensor) -> None:
        values = priorities.numpy(force=True).astype(np.float64)
        if values.shape != self._drawn.shape:
            raise ValueError(f"expected a priority for each of {len(self._drawn)} sampled rows")
        if np.isfinite(values).all():  # a diverged run is the loop's to report
            _assign(self._tree, self._least, self._drawn, values)
            self._highest = max(self._highest, float(values.max()))

    def least_chance(self) -> float:
        return float(self._least[1] / self._tree[1])

    def state_dict(self) -> dict[str, Any]:
        priorities = self._tree[self.capacity :][: len(self)]
        return super().state_dict() | {"priorities": priorities, "highest": self._highest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._tree, self._highest = np.zeros_like(self._tree), state["highest"]
        self._least[:] = np.inf
        priorities = state["priorities"].reshape(len(self))  # the kernel checks no index
        _assign(self._tree, self._least, np.arange(len(self)), priorities)
