"""Transforms of a rollout's rewards. They change what is learned from, and not what is logged."""

from dataclasses import dataclass
from typing import Any, Protocol
from zlib import crc32

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.nn import RunningMoments
from zoo.protocols.schedules import present
from zoo.recording import recorded
from zoo.rl.on_policy import Rollout
from zoo.rl.returns import decayed_sums
from zoo.rl.schedules import exponential

Array = NDArray[Any]
SLOTS = 2**18  # in the hash table of visit counts


class RewardTransform(Protocol):
    def __call__(self, rollout: Rollout, progress: float) -> Array:
        """Return new rewards, [time, env], for `rollout.rewards`."""


@dataclass(frozen=True)
class LossAversion:
    """Multiplies negative rewards by `factor`, which grows by `growth` over the budget."""

    factor: float
    growth: float = 1

    def __call__(self, rollout: Rollout, progress: float) -> Array:
        rewards, factor = rollout.rewards, exponential(self.factor, self.growth, progress)
        return np.where(rewards < 0, factor * rewards, rewards)


@dataclass(frozen=True)
class SignBonus:
    """Adds `bonus` times its sign to each reward."""

    bonus: float

    def __call__(self, rollout: Rollout, progress: float) -> Array:
        return np.asarray(rollout.rewards + self.bonus * np.sign(rollout.rewards))


class RewardNormalizer(nn.Module):
    """Divides rewards by the running standard deviation of their discounted sum."""

    sums: Tensor

    def __init__(self, envs: int, gamma: float) -> None:
        super().__init__()
        self.gamma, self.moments = gamma, RunningMoments()
        self.register_buffer("sums", torch.zeros(envs))

    def forward(self, rollout: Rollout, progress: float) -> Array:
        terms, sums, gamma = rollout.rewards.copy(), self.sums.numpy(), present(self.gamma)
        terms[0] += gamma * sums
        history = decayed_sums(terms, rollout.ended, gamma)
        np.multiply(history[-1], ~rollout.ended[-1], out=sums)
        return self._scaled(torch.from_numpy(rollout.rewards), torch.from_numpy(history)).numpy()

    @recorded
    def _scaled(self, rewards: Tensor, history: Tensor) -> Tensor:
        self.moments.update(history.flatten())
        return (rewards / (self.moments.variance + 1e-30).sqrt()).clamp(-10, 10)  # in any unit


class CountBonus(nn.Module):
    """Adds `scale` / sqrt(visits) of the observation that a step led to, within its episode.

    Observations are counted by their hash, so the table never grows. It suits envs with few states.
    """

    counts: Tensor

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.register_buffer("counts", torch.zeros(SLOTS, dtype=torch.int32))

    def forward(self, rollout: Rollout, progress: float) -> Array:
        envs, counts = rollout.ended.shape[1], self.counts.numpy()
        reached = [
            torch.cat([part[envs:], rollout.last_observations[name]]).numpy(force=True)
            for name, part in rollout.observations.items()
            if name != "state"
        ]
        hashes = [crc32(b"".join(p.tobytes() for p in row)) for row in zip(*reached, strict=True)]
        bonuses = np.empty_like(rollout.rewards)
        for t, slots in enumerate(np.reshape(hashes, (-1, envs)) % SLOTS):
            np.add.at(counts, slots, 1)
            bonuses[t] = self.scale * counts[slots] ** -0.5
        return np.asarray(rollout.rewards + np.where(rollout.ended, 0, bonuses))
