"""Replaces the env's rewards with the critic's, step by step."""

from typing import Any

import numpy as np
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

MIN_SCORE_STD = 0.05  # or a new critic's near-constant scores would be scaled up hugely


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
    def forward(self, rows: Tensor, normalized: Tensor, ended: Tensor, acted: Tensor) -> Tensor:
        """Return rewards [env]: the scores with dropout off, divided by their running std.

        `rows` and `normalized` are [env, feature], and `ended` and `acted` are [env].
        """
        scores, state = self.critic.eval()(normalized[:, None], self.state)
        finished, closed = self.open.add(rows, ended, acted)
        self.closed.append(finished)
        self.state.copy_(state.where(acted[:, None], self.state) * ~closed[:, None])
        self.scores.update(scores[acted, 0])
        rewards: Tensor = scores[:, 0] / self.score_std()
        return rewards

    def score_std(self) -> Tensor:
        return self.scores.variance.sqrt() + MIN_SCORE_STD

    @torch.no_grad()
    def mean_score(self, normalized: Tensor, valid: Tensor) -> float:
        """Return the mean of f, with dropout off, over [sequence, time, feature] where valid."""
        return float(self.critic.eval()(normalized)[0][valid].mean())


class CriticRewards(rl.RolloutCallback):
    """A rollout callback that overwrites each step's rewards with the critic's."""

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
        self._rows, active = self._flatten(self._env.observation, actions), self._env.active
        self._acted = np.ones(len(self._rows), bool) if active is None else active

    def after_step(
        self, rewards: NDArray[Any], terminated: NDArray[Any], ended: NDArray[Any]
    ) -> None:
        normalized = self._batches.normalize(self._rows)
        flags = torch.as_tensor(ended), torch.as_tensor(acted := self._acted)
        scores = self._scorer(self._rows, normalized, *flags).numpy()
        self._survival.record(terminated[acted])
        shift = self._survival.shift(float(self._scorer.score_std()))
        rewards[:] = (
            np.where(acted, scores + shift, 0) + rl.present(self._env_reward_coef) * rewards
        )
