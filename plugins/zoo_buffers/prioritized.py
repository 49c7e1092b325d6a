"""Prioritised replay (Schaul et al., 2016), in O(log n) for each row."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo_buffers.replay import ReplayBuffer

Tree = NDArray[np.float64]  # node i combines nodes 2i and 2i + 1; the second half are leaves


@zoo.compiled()
def _assign(
    sum_tree: Tree, min_tree: NDArray[np.float32], indices: NDArray[np.int64], priorities: Tree
) -> None:
    """Set the priorities of the rows at `indices`, in both trees."""
    for i, index in enumerate(indices):
        node = len(sum_tree) // 2 + index
        sum_tree[node] = min_tree[node] = priorities[i]
        while node > 1:
            node //= 2
            sum_tree[node] = sum_tree[2 * node] + sum_tree[2 * node + 1]
            min_tree[node] = min(min_tree[2 * node], min_tree[2 * node + 1])


@zoo.compiled()
def _find(sum_tree: Tree, prefix_sums: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the row at which the cumulative priority passes each prefix sum."""
    leaves, nodes = len(sum_tree) // 2, np.ones(len(prefix_sums), np.int64)
    remaining, is_descending = prefix_sums.copy(), leaves > 1
    while is_descending:  # a level at a time, so that the rows' reads of memory overlap
        is_descending = False
        for i in range(len(nodes)):
            left = 2 * nodes[i]
            if nodes[i] < leaves:
                # Rounding must never select an empty row.
                goes_right = (remaining[i] >= sum_tree[left]) & (sum_tree[left + 1] > 0)
                remaining[i] -= sum_tree[left] if goes_right else 0
                nodes[i] = left + goes_right
                is_descending |= nodes[i] < leaves
    return nodes - leaves


class PrioritizedBuffer(ReplayBuffer):
    """Draws rows in proportion to their priorities. A new row gets the highest one so far."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        super().__init__(capacity, rng)
        self._sum_tree, self._max_priority = np.zeros(2 * capacity), 1.0
        self._min_tree = np.full(2 * capacity, np.inf, np.float32)
        self._sampled = np.empty(0, np.int64)

    def add(self, rows: dict[str, Tensor]) -> None:
        indices = self._next_indices(rows)
        super().add(rows)
        _assign(self._sum_tree, self._min_tree, indices, np.full(len(indices), self._max_priority))

    def sample(self, size: int) -> dict[str, Tensor]:
        total = self._sum_tree[1]
        prefix_sums = (np.arange(size) + self.rng.random(size)) * total / size  # stratified
        self._sampled = _find(self._sum_tree, prefix_sums)
        rows = self._rows_at(self._sampled)
        probabilities = self._sum_tree[self.capacity + self._sampled] / total
        device = next(iter(rows.values())).device
        rows["chances"] = torch.from_numpy(probabilities.astype(np.float32)).to(device)
        return rows

    def prioritize(self, priorities: Tensor) -> None:
        values = priorities.numpy(force=True).astype(np.float64)
        if values.shape != self._sampled.shape:
            raise ValueError(f"expected a priority for each of {len(self._sampled)} sampled rows")
        if np.isfinite(values).all():  # the training loop reports a diverged run
            _assign(self._sum_tree, self._min_tree, self._sampled, values)
            self._max_priority = max(self._max_priority, float(values.max()))

    def least_chance(self) -> float:
        return float(self._min_tree[1] / self._sum_tree[1])

    def state_dict(self) -> dict[str, Any]:
        priorities = self._sum_tree[self.capacity :][: len(self)]
        return super().state_dict() | {"priorities": priorities, "highest": self._max_priority}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._sum_tree, self._max_priority = np.zeros_like(self._sum_tree), state["highest"]
        self._min_tree[:] = np.inf
        priorities = state["priorities"].reshape(len(self))  # the kernel checks no index
        _assign(self._sum_tree, self._min_tree, np.arange(len(self)), priorities)
