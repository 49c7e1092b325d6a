"""The critic's batches, each with as much from the expert as from the policy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_gail.sequences import Sequences, joined
from zoo_gail.settings import CriticSettings

LEAST_DEVIATION = 1e-2  # a feature that the expert holds still would otherwise swamp the rest


class Batches:
    """It never changes the tensors that it is given."""

    def __init__(
        self, expert: Sequences, observed: int, settings: CriticSettings, rng: np.random.Generator
    ) -> None:
        """The first `observed` features are an observation's."""
        self._expert, self._settings, self._rng = expert, settings, rng
        self._size = max(
            1, round(settings.critic_batch_size / expert.valid.sum(1).float().mean().item())
        )
        self._order = np.zeros(0, np.int64)  # what is left of this pass over the expert
        self._memory: list[Sequences] = []
        actions = [observed + index for index in settings.augment_actions or ()]
        self._augmented = [*settings.augment_features, *actions]
        rows = expert.rows[expert.valid]
        wanted = [settings.critic_normalize_observations, settings.critic_normalize_actions]
        scaled = torch.tensor(wanted)[(torch.arange(rows.shape[1]) >= observed).long()]
        self._mean = torch.where(scaled, rows.mean(0), 0)
        self._deviation = torch.where(
            scaled, rows.std(0, correction=0).clamp(min=LEAST_DEVIATION), 1
        )

    def normalised(self, rows: Tensor) -> Tensor:
        return (rows - self._mean) / self._deviation

    def epoch(self, played: Sequences, store: bool = True) -> Iterator[tuple[Sequences, Sequences]]:
        """Pairs of an expert's and a policy's batch, until there were as many as `played` holds.

        With a replay memory, the policy's come from that, which `played` joins if `store`.
        """
        count, depth = len(played.rows), self._settings.replay_rollouts
        if store and depth:
            self._memory = [*self._memory, played][-depth:]
        source = joined(self._memory) if self._memory else played
        order = self._rng.permutation(len(source.rows))[:count]
        for start in range(0, len(order), self._size):
            chosen = self._topped_up(
                order[start : start + self._size], self._size, len(source.rows)
            )
            expert = self._prepared(self._next_of_expert(), True)
            policy = self._prepared(source.take(chosen), self._settings.augment_policy)
            if self._settings.batches == "flat_recurrent":
                expert, policy = self._evened(expert.flattened(), policy.flattened())
            yield expert, policy

    def _topped_up(self, chosen: Any, size: int, among: int) -> Any:
        return np.append(chosen, self._rng.integers(among, size=size - len(chosen)))

    def _evened(self, *sides: Sequences) -> list[Sequences]:
        counts = [len(side.rows) for side in sides]
        chosen = (self._topped_up(np.arange(count), max(counts), count) for count in counts)
        return [side.take(rows) for side, rows in zip(sides, chosen, strict=True)]

    def _next_of_expert(self) -> Sequences:
        while len(self._order) < self._size:
            self._order = np.append(self._order, self._rng.permutation(len(self._expert.rows)))
        chosen, self._order = np.split(self._order, [self._size])
        return self._expert.take(chosen)

    def _prepared(self, batch: Sequences, augment: bool) -> Sequences:
        settings, (rows, valid) = self._settings, batch
        if augment and (features := self._augmented):
            shape, reach = (*valid.shape, len(features)), settings.augment_scale
            scales = self._rng.uniform(1 - reach, 1 + reach, (shape[0], 1, shape[2]))
            noise = self._rng.normal(0, settings.augment_noise, shape)
            rows[..., features] = torch.from_numpy(
                rows[..., features].numpy() * scales + noise
            ).float()
        return Sequences(self.normalised(rows) * valid[..., None], valid)

    def state_dict(self) -> dict[str, Any]:
        return {"order": self._order, "memory": [tuple(each) for each in self._memory]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._order, self._memory = state["order"], [Sequences(*each) for each in state["memory"]]
