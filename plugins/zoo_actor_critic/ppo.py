"""Proximal policy optimisation (Schulman et al., 2017): A2C that learns from each rollout again."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

import zoo
from zoo_actor_critic.a2c import A2C
from zoo_actor_critic.settings import A2CSettings


class PPOSettings(A2CSettings, defaults={"n_steps": 128, "normalize_advantage": True}):
    n_epochs: int = Field(4, ge=1)
    """Passes over each rollout."""
    batch_size: zoo.Count = Field(256, ge=1)
    """Rows in each gradient step, at most those of a rollout."""
    clip_range: float = Field(0.2, gt=0)
    """How far from 1 an action's new probability over its old one still earns anything."""


class PPO(A2C):
    """Takes several steps on each rollout, with no gain from moving far from where it began."""

    Settings = PPOSettings
    ranges: ClassVar[Mapping[str, str]] = {
        **A2C.ranges,
        "n_steps": "16,32,64,128,256",
        "n_epochs": "2..10",
        "clip_range": "0.1..0.4",
    }
    settings: PPOSettings

    def iterate(self, progress: float) -> Mapping[str, float]:
        network, settings = self.policy.network, self.settings
        with torch.no_grad():
            rollout = self.collect(network, progress)
            rows = rollout.rows
            rows["log_probs"], _ = network.distribution.score(rollout.outputs, rows["choices"])
        self.store(rows)
        size = min(settings.batch_size, len(self.buffer))
        for _ in range(settings.n_epochs * (len(self.buffer) // size)):
            batch = self.buffer.sample(size)
            outputs, values = network(batch)
            loss, figures = self.loss(batch, outputs, values, progress)
            self.descend(loss, progress)
        network.inputs.update(rows)
        return {name: figure.item() for name, figure in figures.items()}

    def update_bytes(self, env: Any, rows: int) -> float:
        """Only a minibatch has gradients. A critic's own trunk passes over all rows without any."""
        features = 8 * rows * self.policy.network.trunk.size
        critic = 0 if self.settings.shared_trunk else self.batch_bytes(env, rows // 3)
        return features + max(critic, self.batch_bytes(env, min(rows, self.settings.batch_size)))

    def gains(self, batch: Mapping[str, Tensor], log_probs: Tensor, advantages: Tensor) -> Tensor:
        """min(r * A, clip(r) * A), where r is the action's probability now over that when taken."""
        ratios, reach = (log_probs - batch["log_probs"]).exp(), self.settings.clip_range
        return torch.min(ratios * advantages, ratios.clamp(1 - reach, 1 + reach) * advantages)
