"""TD3+BC (Fujimoto and Gu, 2021): TD3 whose actor also clones the logged actions."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar

import gymnasium
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

import zoo
from zoo import rl
from zoo.nn import Bounds, Descent, Target, eval_mode
from zoo.recording import recorded
from zoo_offline.agents.policies import Architecture, Clone, Parts
from zoo_offline.agents.transitions import DatasetSampler, ValueSettings, state_from_format_1


class TD3BCSettings(ValueSettings):
    alpha: zoo.Schedulable = Field(2.5, ge=0)
    """The weight of Q, divided by its mean magnitude, against the behaviour cloning term."""
    policy_delay: int = Field(2, ge=1)
    """The number of critic updates for each update of the actor and the target networks."""
    target_policy_noise: zoo.Schedulable = Field(0.2, ge=0)
    """The standard deviation of the smoothing noise on the target action, scaled to [-1, 1]."""
    target_noise_clip: float = Field(0.5, ge=0)
    """The smoothing noise is clipped to this magnitude."""


def actor_loss(values: Tensor, actions: Tensor, logged: Tensor, alpha: float) -> Tensor:
    """Return -alpha * mean Q / mean |Q| + mean (a - logged)^2, with no gradient through |Q|.

    `values` is [row, 1], and `actions` and `logged` are [row, action dimension].
    """
    scale = values.detach().abs().mean().clamp(min=1e-8)
    return functional.mse_loss(actions, logged) - alpha * values.mean() / scale


def _q_values(critics: Iterable[nn.Module], observations: Parts, actions: Tensor) -> Tensor:
    return torch.cat([critic(observations, actions).T for critic in critics])  # [critic, row]


class TD3BC(zoo.Agent):
    Settings = TD3BCSettings
    needs_data = offline = True
    policy_class: ClassVar[type[Clone]] = Clone
    policy: Clone

    def __init__(self, setup: zoo.Setup, settings: TD3BCSettings) -> None:
        env, self.settings, self._env = setup.env, settings, setup.env
        self.metrics = rl.MetricAverages()
        architecture = settings.model_dump(include=set(Architecture.model_fields)) | {
            "critic": True
        }
        self.policy = policy = self.policy_class(
            env.single_observation_space, env.single_action_space, **architecture
        )
        self.sampler = DatasetSampler(setup, policy.inputs, settings.batch_size)
        networks = nn.ModuleList([policy.actor, *policy.critics]).to(setup.device)
        self.sampler.require_memory(
            networks, lambda row: [critic(row, policy.actor(row)) for critic in policy.critics]
        )
        self.targets = Target(networks)
        self.actor_optimizer = Descent(
            (policy.actor.parameters(), lambda: self.settings.learning_rate)
        )
        self.critic_optimizer = Descent(
            (policy.critics.parameters(), lambda: self.settings.learning_rate)
        )

    def iterate(self, progress: float) -> Mapping[str, float]:
        if not progress:
            self.targets.catch_up()
        has_actor_step = self._env.steps % self.settings.policy_delay == 0
        self.learn_from(self.sampler.draw(self.settings.gamma), has_actor_step, progress)
        return self.metrics.pop()

    @recorded
    def learn_from(self, drawn: rl.Transitions, has_actor_step: bool, progress: float) -> None:
        policy, settings, lr_scale = self.policy, self.settings, rl.linear(1, 0, progress)
        batch = self.sampler.prepare(drawn)
        q_values = _q_values(policy.critics, batch.observations, batch.actions)
        critic_loss = rl.q_loss(q_values, self.q_target(batch))
        grad_norm = self.critic_optimizer.step(critic_loss, lr_scale)
        metrics = {"critic_loss": critic_loss, "mean_q": q_values.mean(), "grad_norm": grad_norm}
        if has_actor_step:
            actions = policy.actor(batch.observations).tanh()
            with eval_mode(policy.critics):  # or batch norm would hide a shift
                values = policy.critics[0](batch.observations, actions)
            loss = actor_loss(values, actions, batch.actions, settings.alpha)
            metrics |= {
                "actor_loss": loss,
                "actor_grad_norm": self.actor_optimizer.step(loss, lr_scale),
            }
            self.targets.follow(settings.tau)
        self.metrics.add(metrics)

    @torch.no_grad()
    def q_target(self, batch: rl.Transitions) -> Tensor:
        """Return TD3's target, [row]."""
        (actor, *critics), settings = self.targets.network, self.settings
        actions = actor(batch.next_observations).tanh()
        noise = settings.target_policy_noise, settings.target_noise_clip
        return rl.td3_target(batch, partial(_q_values, critics), actions, *noise)

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state_from_format_1(state)

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        return Bounds.objection(env.action_space)
