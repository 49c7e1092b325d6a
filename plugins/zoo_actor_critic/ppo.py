"""Proximal policy optimisation (Schulman et al., 2017): A2C that reuses each rollout."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

import zoo
from zoo import rl
from zoo.recording import for_each, recorded, unchanged
from zoo_actor_critic.a2c import A2C, Metrics, Rows
from zoo_actor_critic.settings import A2CSettings

OWN_SAMPLE = A2C.sample


class PPOSettings(A2CSettings, defaults={"n_steps": 128, "normalize_advantage": True}):
    n_epochs: int = Field(4, ge=1)
    """Passes over each rollout."""
    batch_size: zoo.Count = Field(256, ge=1)
    """The minibatch size. It is capped at a rollout, and if recurrent rounded to whole n_steps."""
    clip_range: zoo.Schedulable = Field(0.2, gt=0)
    """The surrogate objective is clipped where the probability ratio is this far from 1."""


class PPO(A2C):
    """Takes several epochs of minibatch steps on each rollout, with a clipped objective."""

    Settings = PPOSettings
    ranges: ClassVar[Mapping[str, str]] = {
        **A2C.ranges,
        "n_steps": "16,32,64,128,256",
        "n_epochs": "2..10",
        "clip_range": "0.1..0.4",
    }
    updates_once = False
    settings: PPOSettings

    def learn(self, rollout: rl.Rollout, progress: float) -> None:
        rows = self.rows(rollout, progress)
        settings = self.settings
        with torch.no_grad():
            rows["log_probs"] = self._log_probs(rollout.outputs.detach(), rollout.actions)
        self.store(rows, rollout)
        batch_size = min(max(settings.batch_size // self.row_length, 1), len(self.buffer))
        is_plain = not settings.recurrent and unchanged(self, OWN_SAMPLE)
        for _ in range(settings.n_epochs):
            if is_plain and (batches := self.buffer.epoch(batch_size)):
                for_each(self.learn_from, batches, progress)
                continue
            for _ in range(len(self.buffer) // batch_size):
                if batch := self.sample(batch_size):
                    self.learn_from(batch, progress)
        self.update_statistics(rows)

    @recorded
    def _log_probs(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return self.policy.network.distribution.log_prob_and_entropy(outputs, actions)[0]

    def policy_loss(self, batch: Rows, log_probs: Tensor, advantages: Tensor) -> Tensor:
        ratios = (log_probs - batch["log_probs"]).exp()
        return -rl.clipped_surrogate(ratios, advantages, self.settings.clip_range).mean()

    def policy_change(self, batch: Rows, log_probs: Tensor) -> Metrics:
        log_ratios = log_probs - batch["log_probs"]
        return {
            "approx_kl": rl.approx_kl(log_ratios),
            "clip_fraction": rl.clip_fraction(log_ratios, self.settings.clip_range),
        }

    def memory_needed(self) -> float:
        """Estimate the bytes of an iteration.

        Only a minibatch has gradients. A separate critic trunk also runs on all rows without them.
        """
        network, settings, env = self.policy.network, self.settings, self.setup.env
        rows = settings.n_steps * env.num_envs
        at_once = max(min(rows, settings.batch_size), 0 if settings.shared_trunk else rows // 3)
        stored = network.stored_bytes(env.observation, rows) + 8 * rows * network.trunk.size
        return stored + network.batch_bytes(env.observation, at_once)
