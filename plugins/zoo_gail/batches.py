"""Builds the critic's batches, each with as many expert samples as policy samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_gail.sequences import Indices, Sequences, concatenate
from zoo_gail.settings import CriticSettings

MIN_STD = 1e-2  # or a feature that is constant in the demonstrations would swamp the rest


class Batches:
    """Samples, augments and normalises batches. It never changes the tensors that it is given."""

    def __init__(
        self,
        expert: Sequences,
        observation_size: int,
        settings: CriticSettings,
        rng: np.random.Generator,
    ) -> None:
        """The first `observation_size` features of a row are the observation's."""
        self._expert, self._settings, self._rng = expert, settings, rng
        self._size = max(
            1, round(settings.critic_batch_size / expert.valid.sum(1).float().mean().item())
        )
        self._order = np.zeros(0, np.int64)  # the rest of the current pass over the expert's data
        self._memory: list[Sequences] = []
        actions = [observation_size + index for index in settings.augment_actions or ()]
        self._augmented = [*settings.augment_features, *actions]
        rows = expert.rows[expert.valid]
        scaled = torch.full((rows.shape[1],), settings.critic_normalize_actions)
        scaled[:observation_size] = settings.critic_normalize_observations
        self._mean = torch.where(scaled, rows.mean(0), 0)
        self._std = torch.where(scaled, rows.std(0, correction=0).clamp(min=MIN_STD), 1)

    def normalize(self, rows: Tensor) -> Tensor:
        """Standardise rows of shape [..., feature] with the demonstrations' statistics."""
        return (rows - self._mean) / self._std

    def epoch(
        self, rollout: Sequences, store: bool = True
    ) -> Iterator[tuple[Sequences, Sequences]]:
        """Yield pairs of an expert batch and a policy batch, as many sequences as `rollout` has.

        With a replay memory, the policy batches come from it. `store` adds `rollout` to it first.
        """
        count, capacity = len(rollout.rows), self._settings.replay_rollouts
        if store and capacity:
            self._memory = [*self._memory, rollout][-capacity:]
        source = concatenate(self._memory) if self._memory else rollout
        order = self._rng.permutation(len(source.rows))[:count]
        for start in range(0, len(order), self._size):
            indices = self._fill_up(order[start : start + self._size], self._size, len(source.rows))
            expert = self._prepare(self._next_expert_batch(), True)
            policy = self._prepare(source.take(indices), self._settings.augment_policy)
            if self._settings.batches == "flat_recurrent":
                expert, policy = self._equalize(expert.flattened(), policy.flattened())
            yield expert, policy

    def _fill_up(self, indices: Indices, size: int, population: int) -> Indices:
        """Pad `indices` to `size` with random ones below `population`."""
        return np.append(indices, self._rng.integers(population, size=size - len(indices)))

    def _equalize(self, *sides: Sequences) -> list[Sequences]:
        """Fill up the shorter side with random repeats of its own sequences."""
        counts = [len(side.rows) for side in sides]
        indices = (self._fill_up(np.arange(count), max(counts), count) for count in counts)
        return [side.take(rows) for side, rows in zip(sides, indices, strict=True)]

    def _next_expert_batch(self) -> Sequences:
        while len(self._order) < self._size:
            self._order = np.append(self._order, self._rng.permutation(len(self._expert.rows)))
        indices, self._order = np.split(self._order, [self._size])
        return self._expert.take(indices)

    def _prepare(self, batch: Sequences, augment: bool) -> Sequences:
        settings, (rows, valid) = self._settings, batch
        if augment and (features := self._augmented):
            shape, max_change = (*valid.shape, len(features)), settings.augment_scale
            scales = self._rng.uniform(1 - max_change, 1 + max_change, (shape[0], 1, shape[2]))
            noise = self._rng.normal(0, settings.augment_noise, shape)
            rows[..., features] = torch.from_numpy(
                rows[..., features].numpy() * scales + noise
            ).float()
        return Sequences(self.normalize(rows) * valid[..., None], valid)

    def state_dict(self) -> dict[str, Any]:
        return {"order": self._order, "memory": [tuple(each) for each in self._memory]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._order, self._memory = state["order"], [Sequences(*each) for each in state["memory"]]
