"""Steps as sequences of one length. A single step is a sequence of length 1."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

import zoo
from zoo.nn import Inputs

Array = NDArray[Any]


class Sequences(NamedTuple):
    rows: Tensor
    """[sequence, time, feature], where the features are an observation's and then an action's."""
    valid: Tensor
    """[sequence, time], false for padding."""

    def take(self, chosen: Any) -> "Sequences":
        return Sequences(self.rows[chosen], self.valid[chosen])

    def flattened(self) -> "Sequences":
        """Each valid row as a sequence of its own."""
        return Sequences(self.rows[self.valid][:, None], self.valid[self.valid][:, None])


def joined(parts: "list[Sequences]") -> Sequences:
    return Sequences(*(torch.cat(column) for column in zip(*parts, strict=True)))


class Flattener:
    """From batches of observations and actions to rows."""

    def __init__(self, observations: Space[Any], actions: Space[Any]) -> None:
        self._inputs, self._actions = (Inputs(observations), Inputs(actions)), actions
        self.observed = spaces.flatdim(observations)  # how many features come first
        self.size = self.observed + spaces.flatdim(actions)

    def __call__(self, observations: Any, actions: Array) -> Tensor:
        if isinstance(self._actions, spaces.Box):  # as the env got them
            actions = actions.clip(self._actions.low, self._actions.high)
        pairs = zip(self._inputs, (observations, actions), strict=True)
        parts = [part for inputs, batch in pairs for part in inputs(inputs.tensors(batch)).values()]
        return torch.cat([part.flatten(1) for part in parts], 1)


def demonstrations(data: zoo.Dataset, flatten: Flattener, length: int) -> Sequences:
    places = data.times % length
    numbers = np.cumsum(places == 0) - 1
    rows = torch.zeros(numbers[-1] + 1, length, flatten.size)
    valid = torch.zeros(rows.shape[:2], dtype=torch.bool)
    rows[numbers, places], valid[numbers, places] = (
        flatten(data.observed(data.rows), data.actions),
        True,
    )
    return Sequences(rows, valid)


class OpenSequences(nn.Module):
    """Each env's sequence so far. One closes when it is full or its episode ends."""

    rows: Tensor
    filled: Tensor

    def __init__(self, envs: int, length: int, features: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(envs, length, features))
        self.register_buffer("filled", torch.zeros(envs, dtype=torch.int64))

    def add(self, rows: Tensor, ended: Tensor) -> tuple[Sequences, Tensor]:
        """Those that this step closes, and in which envs."""
        self.rows[torch.arange(len(rows)), self.filled] = rows
        self.filled += 1
        closed = ended | (self.filled == self.rows.shape[1])
        valid = torch.arange(self.rows.shape[1]) < self.filled[closed, None]
        done = Sequences(self.rows[closed] * valid[..., None], valid)
        self.filled[closed] = 0
        return done, closed
