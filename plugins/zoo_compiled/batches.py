"""The memory of a batch of replayed transitions, and the two ways to fill it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo_compiled import layers
from zoo_compiled.kernels import Call, Floats, zeros
from zoo_compiled.networks import Preparer
from zoo_compiled.programs import Helpers, Program

Columns = Mapping[str, NDArray[Any]]
NEXT_MASKS = "next action_masks"


class Batch:
    def __init__(
        self, size: int, width: int, actions: int, is_discrete: bool, prepare: Preparer
    ) -> None:
        """`width` is that of an observation at the first layer. Continuous actions follow it."""
        self._prepare, extra = prepare, 0 if is_discrete else actions
        self.inputs, self.next_inputs = zeros(size, width + extra), zeros(size, width + extra)
        self.observations, self.next_observations = (
            self.inputs[:, :width],
            self.next_inputs[:, :width],
        )
        self.rewards, self.discounts = zeros(size), zeros(size)
        self.actions: NDArray[Any] = (
            np.zeros((size, 1), np.int64) if is_discrete else self.inputs[:, width:]
        )
        self.next_masks, self.weights = np.ones((size, actions), bool), np.ones(size, np.float32)
        self._others = {"rewards": self.rewards, "discounts": self.discounts}
        self._others |= {"actions": self.actions, NEXT_MASKS: self.next_masks}
        self._rows = np.zeros(size, np.int64)
        self._source: Columns | None = None

    def load(self, sample: Columns) -> None:
        self._prepare(sample["vector"], self.observations)
        self._prepare(sample["next vector"], self.next_observations)
        for name, column in self._others.items():
            if name in sample:
                column[...] = sample[name]

    def gather(self, stored: Columns, rows: NDArray[np.int64]) -> None:
        """Read these rows straight from a buffer's columns. It applies no network's transform."""
        if stored is not self._source:
            self._record(stored)
        self._rows[...] = rows
        self._gathering.run()
        for name in self._not_floats:
            self._others[name][...] = stored[name].take(rows, 0)

    def _record(self, stored: Columns) -> None:
        self._source, calls = stored, []
        for name, out in ("vector", self.observations), ("next vector", self.next_observations):
            calls += [self._gather(stored[name], out), *self._prepare.remainder(out)]
        names = [name for name in self._others if name in stored]
        self._not_floats = [name for name in names if stored[name].dtype != np.float32]
        floats = (name for name in names if name not in self._not_floats)
        calls += (self._gather(stored[name], self._others[name]) for name in floats)
        self._gathering = Program([[calls]], Helpers(), work=0)

    def _gather(self, source: Floats, out: Floats) -> Call:
        if source.shape[1:] != out.shape[1:]:  # the kernel checks no index
            raise ValueError(f"the buffer has rows of {source.shape[1:]}, not {out.shape[1:]}")
        return layers.gather(source.reshape(len(source), -1), self._rows, out.reshape(len(out), -1))
