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
from zoo_gail.sequences import Flattener, concatenate, demonstrations
from zoo_gail.settings import GAILSettings
from zoo_gail.survival import Survival

MAX_FEATURES = 4096


class GAIL(zoo.Agent):
    """Each iteration trains PPO or A2C on the critic's rewards, and then updates the critic."""

    Settings = GAILSettings
    needs_data = takes_masks = True

    def __init__(self, setup: zoo.Setup, settings: GAILSettings) -> None:
        env, data, self.settings, self._env = setup.env, setup.data, settings, setup.env
        if data is None:
            raise zoo.ZooError("GAIL needs `setup.data`.")
        flatten = Flattener(env.single_observation_space, env.single_action_space)
        for name, indices, size in (
            ("augment_features", settings.augment_features, flatten.observation_size),
            ("augment_actions", settings.augment_actions, flatten.size - flatten.observation_size),
        ):
            if max(indices or [0]) >= size:
                raise zoo.ZooError(f"agent.{name} are indices below {size} here.")
        longest = int(data.lengths.max())
        if settings.batches == "rows":
            length = 1
        else:
            length = min(settings.sequence_length or longest, longest)
        expert = demonstrations(data, flatten, length)
        self.batches = Batches(expert, flatten.observation_size, settings, setup.rng)
        self.scorer = Scorer(env.num_envs, length, flatten.size, settings)
        self.survival = Survival(data.terminations)
        self.optimizer = Descent(
            (self.scorer.critic.parameters(), lambda: self.settings.critic_rate)
        )

        learner = PPO if settings.learner == "ppo" else A2C
        self.learner = learner(replace(setup, data=None), settings)
        self.policy, self.metrics = self.learner.policy, rl.MetricAverages()
        self.learner.collector.callbacks.append(
            CriticRewards(
                setup, flatten, self.batches, self.scorer, self.survival, settings.env_reward_coef
            )
        )

    def iterate(self, progress: float) -> Mapping[str, float]:
        learner_metrics, settings = dict(self.learner.iterate(progress)), self.settings
        rollout, self.scorer.closed = concatenate(self.scorer.closed), []
        if not len(rollout.rows):
            return learner_metrics
        critic = self.scorer.critic.train()
        for epoch in range(settings.critic_epochs):
            for expert, policy in self.batches.epoch(rollout, store=not epoch):
                mix = torch.rand(len(expert.rows))
                loss, gap = critic_loss(
                    lambda rows: critic(rows)[0], expert, policy, mix, settings.gradient_penalty
                )
                self.optimizer.step(loss, rl.linear(1, 0, progress))
                self.metrics.add({"critic_loss": loss, "critic_gap": gap})
        normalized = self.batches.normalize(rollout.rows)
        self.survival.mean_score = self.scorer.mean_score(normalized, rollout.valid)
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
        if self._env.has_restarted:
            self.scorer.open.filled.zero_()
            self.scorer.state.zero_()

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        if spaces.flatdim(env.observation_space) > MAX_FEATURES:
            return f"its critic takes flat observations of at most {MAX_FEATURES:,} numbers"
        return PPO.objection(env)
