"""Replaces the env's rewards with the critic's, step by step."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import zoo
from zoo import rl
from zoo.nn import RunningMoments
from zoo_gail.batches import Batches
from zoo_gail.critic import Critic
from zoo_gail.sequences import Flattener, OpenSequences, Sequences
from zoo_gail.settings import CriticSettings
from zoo_gail.survival import Survival

LEAST_SPREAD = 0.05  # of scores, or a new critic's near-constant ones would be blown up


class Scorer(nn.Module):
    """Scores each step with the critic, and keeps the steps for the critic to learn from."""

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


class CriticRewards(rl.RolloutCallback):
    def __init__(
        self,
        setup: zoo.Setup,
        flatten: Flattener,
        batches: Batches,
        scorer: Scorer,
        survival: Survival,
        env_reward_coef: float,
    ) -> None:
        self._env, self._flatten, self._batches = setup.env, flatten, batches
        self._scorer, self._survival, self._env_reward_coef = scorer, survival, env_reward_coef

    def before_step(self, actions: NDArray[Any]) -> None:
        self._rows = self._flatten(self._env.observation, actions)

    def after_step(
        self, rewards: NDArray[Any], terminated: NDArray[Any], ended: NDArray[Any]
    ) -> None:
        normalised = self._batches.normalised(self._rows)
        scores = self._scorer(self._rows, normalised, torch.as_tensor(ended)).numpy()
        self._survival.record(terminated)
        shift = self._survival.shift(float(self._scorer.deviation()))
        rewards[:] = scores + shift + self._env_reward_coef * rewards
