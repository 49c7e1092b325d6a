"""Stores steps as padded sequences of equal length. A single step is a sequence of length 1."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

import zoo
from zoo import rl
from zoo.nn import Inputs

Array = NDArray[Any]
Indices = NDArray[np.int64]


class Sequences(NamedTuple):
    rows: Tensor
    """[sequence, time, feature], where the features are an observation's and then an action's."""
    valid: Tensor
    """[sequence, time], false for padding."""

    def take(self, indices: Indices | list[int]) -> "Sequences":
        return Sequences(self.rows[indices], self.valid[indices])

    def flattened(self) -> "Sequences":
        """Return each valid row as a sequence of its own."""
        return Sequences(self.rows[self.valid][:, None], self.valid[self.valid][:, None])


def concatenate(parts: "list[Sequences]") -> Sequences:
    return Sequences(*(torch.cat(column) for column in zip(*parts, strict=True)))


class Flattener:
    """Flattens batches of observations and actions into rows of shape [batch, feature]."""

    def __init__(self, observations: Space[Any], actions: Space[Any]) -> None:
        self._inputs, self._actions = (Inputs(observations), Inputs(actions)), actions
        self.observation_size = spaces.flatdim(observations)
        self.size = self.observation_size + spaces.flatdim(actions)

    def __call__(self, observations: Any, actions: Any) -> Tensor:
        actions = rl.within_bounds(self._actions, actions)  # as the env received them
        pairs = zip(self._inputs, (observations, actions), strict=True)
        parts = [part for inputs, batch in pairs for part in inputs(inputs.tensors(batch)).values()]
        return torch.cat([part.flatten(1) for part in parts], 1)


def demonstrations(data: zoo.Dataset, flatten: Flattener, length: int) -> Sequences:
    """Cut the episodes of `data` into padded sequences of `length` steps."""
    positions = data.times % length
    sequence_ids = np.cumsum(positions == 0) - 1
    rows = torch.zeros(sequence_ids[-1] + 1, length, flatten.size)
    valid = torch.zeros(rows.shape[:2], dtype=torch.bool)
    rows[sequence_ids, positions] = flatten(data.observed(data.rows), data.actions)
    valid[sequence_ids, positions] = True
    return Sequences(rows, valid)


class OpenSequences(nn.Module):
    """Holds each env's unfinished sequence, which closes when it is full or its episode ends."""

    rows: Tensor
    filled: Tensor

    def __init__(self, envs: int, length: int, features: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(envs, length, features))
        self.register_buffer("filled", torch.zeros(envs, dtype=torch.int64))

    def add(self, rows: Tensor, ended: Tensor, acted: Tensor) -> tuple[Sequences, Tensor]:
        """Append `rows`, [env, feature], where `acted`. Return those that close, and their mask."""
        self.rows[acted, self.filled[acted]] = rows[acted]
        self.filled += acted
        closed = (ended & (self.filled > 0)) | (self.filled == self.rows.shape[1])
        valid = torch.arange(self.rows.shape[1]) < self.filled[closed, None]
        finished = Sequences(self.rows[closed] * valid[..., None], valid)
        self.filled[closed] = 0
        return finished, closed
