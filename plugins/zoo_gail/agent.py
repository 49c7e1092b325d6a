"""GAIL (Ho and Ermon, 2016), with a Wasserstein critic, as in sisl/hgail."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

import zoo
from zoo.nn import Descent, RunningMoments
from zoo_gail.batches import Batches
from zoo_gail.critic import Critic, critic_loss
from zoo_gail.sequences import Flattener, OpenSequences, Sequences, demonstrations, joined
from zoo_gail.settings import CriticSettings, GAILSettings
from zoo_gail.survival import Survival

MOST_FEATURES = 4096
LEAST_SPREAD = 0.05  # of scores, or a new critic's near-constant ones would be blown up


class Judge(nn.Module):
    """Gives the critic's reward for each step, and keeps the steps for the critic to learn from."""

    state: Tensor

    def __init__(self, envs: int, length: int, features: int, settings: CriticSettings) -> None:
        super().__init__()
        self.critic, self.scores = Critic(features, settings), RunningMoments()
        self.open = OpenSequences(envs, length, features)
        self.closed: list[Sequences] = []
        self.register_buffer("state", torch.zeros(1, envs, settings.critic_hidden[0]))

    @torch.no_grad()
    def forward(self, rows: Tensor, normalised: Tensor, ended: Tensor) -> Tensor:
        """f with dropout off, over its running deviation."""
        scores, state = self.critic.eval()(normalised[:, None], self.state)
        done, closed = self.open.add(rows, ended)
        self.closed.append(done)
        self.state.copy_(state * ~closed[:, None])
        self.scores.update(scores[:, 0])
        rewards: Tensor = scores[:, 0] / self.deviation()
        return rewards

    def deviation(self) -> Tensor:
        return self.scores.variance.sqrt() + LEAST_SPREAD

    @torch.no_grad()
    def mean_score(self, normalised: Tensor, valid: Tensor) -> float:
        """Return the mean of f, with dropout off, over [sequence, time, feature] where valid."""
        return float(self.critic.eval()(normalised)[0][valid].mean())


class Rewarded:
    """The run's env as the learner sees it, with `step` in place of its own."""

    def __init__(self, env: Any, step: Any) -> None:
        self._env, self.step = env, step

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


class GAIL(zoo.Agent):
    """An unchanged on-policy agent plays for the critic's reward, and then the critic learns."""

    Settings = GAILSettings
    needs_data = True

    def __init__(self, setup: zoo.Setup, settings: CriticSettings) -> None:
        env, data, self.settings, self._env = setup.env, setup.data, settings, setup.env
        if data is None:
            raise zoo.ZooError("GAIL needs `setup.data`.")
        self._flatten = flatten = Flattener(env.single_observation_space, env.single_action_space)
        if max(settings.augment_features, default=0) >= flatten.observed:
            raise zoo.ZooError(f"agent.augment_features are indices below {flatten.observed} here.")
        if max(settings.augment_actions or [0]) >= (entries := flatten.size - flatten.observed):
            raise zoo.ZooError(f"agent.augment_actions are indices below {entries} here.")
        longest = int(data.lengths.max())
        length = (
            1 if settings.batches == "rows" else min(settings.sequence_length or longest, longest)
        )
        expert = demonstrations(data, flatten, length)
        self.batches = Batches(expert, flatten.observed, settings, setup.rng)
        self.judge = Judge(env.num_envs, length, flatten.size, settings)
        self.survival = Survival(data.terminations)
        self.descent = Descent((self.judge.critic.parameters(), settings.critic_rate))

        kind, rewarded = zoo.lookup("agent", settings.learner), Rewarded(env, self._step)
        own = kind.Settings(**settings.model_dump(include=set(kind.Settings.model_fields)))
        self.learner: zoo.Agent = kind(replace(setup, env=cast(Any, rewarded), data=None), own)
        self.policy = self.learner.policy

    def _step(self, actions: Any) -> tuple[Any, ...]:
        rows = self._flatten(self._env.observation, np.asarray(actions))
        observation, own, terminated, truncated, info = self._env.step(actions)
        ended = torch.as_tensor(terminated | truncated)
        rewards = self.judge(rows, self.batches.normalised(rows), ended).numpy()
        self.survival.record(terminated)
        rewards = rewards + self.survival.shift(float(self.judge.deviation()))
        if self.settings.env_reward_coef:
            rewards = rewards + self.settings.env_reward_coef * own
        return observation, rewards, terminated, truncated, info

    def iterate(self, progress: float) -> Mapping[str, float]:
        metrics, settings = dict(self.learner.iterate(progress)), self.settings
        played, self.judge.closed = joined(self.judge.closed), []
        critic = self.judge.critic.train()
        for epoch in range(settings.critic_epochs if len(played.rows) else 0):
            for expert, policy in self.batches.epoch(played, store=not epoch):
                given = expert, policy, torch.rand(len(expert.rows)), settings.gradient_penalty
                loss, gap = critic_loss(lambda rows: critic(rows)[0], *given)
                self.descent.step(loss, 1 - progress)
                metrics |= {"critic_loss": loss.item(), "critic_gap": gap.item()}
        if len(played.rows):
            normalised = self.batches.normalised(played.rows)
            self.survival.mean_score = self.judge.mean_score(normalised, played.valid)
        return metrics

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Checkpoints of format 1 have no termination rate, which builds up again.
        super().load_state_dict({"survival": self.survival.state_dict()} | state)
        if not self._env.has_snapshots:  # its episodes have begun anew
            self.judge.open.filled.zero_()
            self.judge.state.zero_()

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        if spaces.flatdim(env.observation_space) > MOST_FEATURES:
            return f"its critic takes flat observations of at most {MOST_FEATURES:,} numbers"
        objection: str | None = zoo.lookup("agent", "ppo").objection(env)
        return objection
