"""GAIL (Ho and Ermon, 2016), with a Wasserstein critic, as in sisl/hgail."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium
import torch
from gymnasium import spaces

import zoo
from zoo import rl
from zoo.nn import Descent
from zoo_actor_critic import A2C, PPO
from zoo_gail.batches import Batches
from zoo_gail.critic import critic_loss
from zoo_gail.rewards import CriticRewards, Scorer
from zoo_gail.sequences import Flattener, demonstrations, joined
from zoo_gail.settings import CriticSettings, GAILSettings
from zoo_gail.survival import Survival

MOST_FEATURES = 4096


class GAIL(zoo.Agent):
    """An unchanged on-policy agent plays for the critic's reward, and then the critic learns."""

    Settings = GAILSettings
    needs_data = True

    def __init__(self, setup: zoo.Setup, settings: CriticSettings) -> None:
        env, data, self.settings, self._env = setup.env, setup.data, settings, setup.env
        if data is None:
            raise zoo.ZooError("GAIL needs `setup.data`.")
        flatten = Flattener(env.single_observation_space, env.single_action_space)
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
        self.scorer = Scorer(env.num_envs, length, flatten.size, settings)
        self.survival = Survival(data.terminations)
        self.optimizer = Descent((self.scorer.critic.parameters(), settings.critic_rate))

        learner = PPO if settings.learner == "ppo" else A2C
        shared = settings.model_dump(include=set(learner.Settings.model_fields))
        self.learner = learner(replace(setup, data=None), learner.Settings(**shared))
        self.policy, self.metrics = self.learner.policy, rl.MetricAverages()
        self.learner.collector.callbacks.append(
            CriticRewards(
                setup, flatten, self.batches, self.scorer, self.survival, settings.env_reward_coef
            )
        )

    def iterate(self, progress: float) -> Mapping[str, float]:
        learner_metrics, settings = dict(self.learner.iterate(progress)), self.settings
        played, self.scorer.closed = joined(self.scorer.closed), []
        if not len(played.rows):
            return learner_metrics
        critic = self.scorer.critic.train()
        for epoch in range(settings.critic_epochs):
            for expert, policy in self.batches.epoch(played, store=not epoch):
                given = expert, policy, torch.rand(len(expert.rows)), settings.gradient_penalty
                loss, gap = critic_loss(lambda rows: critic(rows)[0], *given)
                self.optimizer.step(loss, rl.linear(1, 0, progress))
                self.metrics.add({"critic_loss": loss, "critic_gap": gap})
        normalised = self.batches.normalised(played.rows)
        self.survival.mean_score = self.scorer.mean_score(normalised, played.valid)
        return learner_metrics | self.metrics.pop()

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state | {
            "learner": self.learner.upgrade_state(state["learner"], version),
            "scorer": state["judge"],
            "optimizer": state["descent"],
            "survival": self.survival.state_dict(),  # format 1 has none, so it builds up again
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if not self._env.has_snapshots:  # its episodes have begun anew
            self.scorer.open.filled.zero_()
            self.scorer.state.zero_()

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        if spaces.flatdim(env.observation_space) > MOST_FEATURES:
            return f"its critic takes flat observations of at most {MOST_FEATURES:,} numbers"
        return PPO.objection(env)
