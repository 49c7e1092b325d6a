"""The settings that the offline agents share, and their sampler of transitions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

import zoo
from zoo import rl
from zoo.nn import Bounds, Inputs, require_memory, training_bytes
from zoo_offline.agents.policies import Architecture

CHUNK = 512  # a normaliser subsamples batches with more rows than this


class OfflineSettings(Architecture):
    learning_rate: zoo.Schedulable = Field(1e-3, gt=0)
    """The learning rate at the start. It falls to 0 over the budget."""
    batch_size: zoo.Count = Field(256, ge=1, le=2**20)
    """The number of transitions in each update."""


class ValueSettings(OfflineSettings):
    gamma: zoo.Schedulable = Field(0.99, ge=0, le=1)
    """The discount factor."""
    tau: zoo.Schedulable = Field(0.01, gt=0, le=1)
    """The Polyak coefficient: how far the target networks move in one update."""


def fit_normalizer(inputs: Inputs, data: zoo.Dataset) -> None:
    """Give a normaliser the centres and the statistics of all the data."""
    if not inputs.normalizes:
        return
    inputs.centre_on(data)
    # An episode's last observation may be zeros, which would swamp an entry that has a centre.
    rows = data.rows if inputs.centres else np.arange(len(data) + len(data.lengths))
    for start in range(0, len(rows), CHUNK - 1):
        inputs.update(inputs.tensors(data.observed(rows[start : start + CHUNK - 1])))


class DatasetSampler:
    """Samples transitions. It keeps no copy of the data, so many fits can share one dataset.

    Actions are indices from 0, or flat actions as the env got them, between -1 and 1.
    """

    def __init__(self, setup: zoo.Setup, inputs: Inputs, batch_size: int) -> None:
        if setup.data is None:
            raise zoo.ZooError("An offline agent needs `setup.data`.")
        self._data, self._rng, self._device = setup.data, setup.rng, setup.device
        self._inputs, self._batch_size = inputs, batch_size
        if isinstance(setup.data.action_space, spaces.Box):
            self._bounds = Bounds(setup.data.action_space)
        fit_normalizer(inputs, setup.data)
        inputs.to(setup.device)

    def require_memory(
        self, networks: nn.Module, forward: Callable[[Mapping[str, Tensor]], object]
    ) -> None:
        """Refuse a batch size at which `forward`, a pass through `networks`, would not fit."""
        row, size = self._inputs(self._observations(slice(1))), self._batch_size
        needed = training_bytes(networks, lambda: forward(row), size)
        needed += 2 * size * sum(part.nbytes for part in row.values())
        require_memory(needed, f"Training with agent.batch_size={size}", self._device)

    def draw(self, gamma: float | None = None) -> rl.Transitions:
        """Return a random batch, for `prepare`. With no `gamma` it has no next observations."""
        data, space = self._data, self._data.action_space
        steps = self._rng.integers(len(data), size=self._batch_size)
        if isinstance(space, spaces.Box):
            actions = self._bounds.from_env(data.actions[steps]).clip(-1, 1).astype(np.float32)
        else:
            actions = data.actions[steps].astype(np.int64) - getattr(space, "start", 0)
        discounts = np.where(data.terminations[steps], 0, gamma or 0)
        return rl.Transitions(
            self._observations(data.rows[steps]),
            torch.as_tensor(actions, device=self._device),
            torch.as_tensor(data.rewards[steps], dtype=torch.float32, device=self._device),
            torch.as_tensor(discounts, dtype=torch.float32, device=self._device),
            {} if gamma is None else self._observations(data.rows[steps] + 1),
            *self._masks(steps, actions),
        )

    def prepare(self, batch: rl.Transitions) -> rl.Transitions:
        """Return the batch with its observations ready for a network."""
        following = batch.next_observations and self._inputs(batch.next_observations)
        return replace(
            batch, observations=self._inputs(batch.observations), next_observations=following
        )

    def _masks(self, steps: NDArray[Any], actions: NDArray[Any]) -> list[Tensor]:
        """Return the masks before and after these steps, if the data has any."""
        if self._data.action_masks is None:
            return []
        rows = self._data.rows[steps]
        before, after = self._data.action_masks[rows], self._data.action_masks[rows + 1]
        before[np.arange(len(steps)), actions] = True  # the behaviour policy may have ignored them
        return [torch.as_tensor(masks, device=self._device) for masks in (before, after)]

    def _observations(self, rows: object) -> Mapping[str, Tensor]:
        return self._inputs.tensors(self._data.observed(rows), self._device)


def state_from_format_1(state: dict[str, object]) -> dict[str, object]:
    return {key.replace("descent", "optimizer"): value for key, value in state.items()}
