"""Random batches of a dataset's steps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor, nn

import zoo
from zoo.nn import Bounds, Inputs, require_memory, training_bytes
from zoo_offline.agents.policies import Architecture, Parts

CHUNK = 512  # the most rows that a normaliser takes in whole


class OfflineSettings(Architecture):
    learning_rate: float = Field(1e-3, gt=0)
    """The learning rate at the start. It falls to 0 over the budget."""
    batch_size: zoo.Count = Field(256, ge=1, le=2**20)
    """Rows in each update."""


class ValueSettings(OfflineSettings):
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount."""
    tau: float = Field(0.01, gt=0, le=1)
    """How far the target networks move in one update."""


def measure(inputs: Inputs, data: zoo.Dataset) -> None:
    """Give a normaliser the statistics of all the data."""
    if inputs.normalizes:
        for start in range(0, len(data) + len(data.lengths), CHUNK - 1):
            inputs.update(inputs.tensors(data.observed(slice(start, start + CHUNK - 1))))


@dataclass
class Batch:
    inputs: Parts
    choices: Tensor
    """Indices from 0, or flat actions as the env got them, between -1 and 1."""
    rewards: Tensor
    continues: Tensor
    """0 after a termination. A truncated episode still has a future."""
    following: Parts


class Transitions:
    """It keeps no copy of the data, so any number of fits can share one dataset."""

    def __init__(self, setup: zoo.Setup, inputs: Inputs, size: int) -> None:
        if setup.data is None:
            raise zoo.ZooError("An offline agent needs `setup.data`.")
        self._data, self._rng, self._device = setup.data, setup.rng, setup.device
        self._inputs, self._size = inputs, size
        measure(inputs, setup.data)
        inputs.to(setup.device)

    def require_room(self, networks: nn.Module, forward: Callable[[Parts], object]) -> None:
        """Refuse a batch size at which `forward`, a pass through `networks`, would not fit."""
        row = self._seen(slice(1))
        needed = training_bytes(networks, lambda: forward(row), self._size)
        needed += 2 * self._size * sum(part.nbytes for part in row.values())
        require_memory(needed, f"Training with agent.batch_size={self._size}", self._device)

    def sample(self, following: bool = True) -> Batch:
        data, space = self._data, self._data.action_space
        steps = self._rng.integers(len(data), size=self._size)
        if isinstance(space, spaces.Box):
            choices = Bounds(space).from_env(data.actions[steps]).clip(-1, 1).astype(np.float32)
        else:
            choices = data.actions[steps].astype(np.int64) - getattr(space, "start", 0)
        rows = data.rows[steps]
        return Batch(
            self._seen(rows),
            torch.as_tensor(choices, device=self._device),
            torch.as_tensor(data.rewards[steps], dtype=torch.float32, device=self._device),
            1 - torch.as_tensor(data.terminations[steps], dtype=torch.float32, device=self._device),
            self._seen(rows + 1) if following else {},
        )

    def _seen(self, rows: object) -> Parts:
        parts: Parts = self._inputs(self._inputs.tensors(self._data.observed(rows), self._device))
        return parts
