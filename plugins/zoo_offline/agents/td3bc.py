"""TD3+BC (Fujimoto and Gu, 2021): TD3 whose actor also clones the logged actions."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

import zoo
from zoo.nn import Bounds, Descent, Target
from zoo_offline.agents.policies import Architecture, Clone
from zoo_offline.agents.transitions import Batch, Transitions, ValueSettings


class TD3BCSettings(ValueSettings):
    alpha: float = Field(2.5, ge=0)
    """The weight of the critic's value, over its mean size, against the cloning term."""
    policy_delay: int = Field(2, ge=1)
    """Updates of the critics for each one of the actor and the targets."""
    target_policy_noise: float = Field(0.2, ge=0)
    """The deviation of the noise that smooths the target's action, for bounds of -1 and 1."""
    target_noise_clip: float = Field(0.5, ge=0)
    """The limit of that noise."""


def actor_loss(values: Tensor, actions: Tensor, logged: Tensor, alpha: float) -> Tensor:
    """-alpha * mean Q / mean |Q| + mean (a - logged)^2, with no gradient through |Q|."""
    scale = values.detach().abs().mean().clamp(min=1e-8)
    return functional.mse_loss(actions, logged) - alpha * values.mean() / scale


class TD3BC(zoo.Agent):
    Settings = TD3BCSettings
    needs_data = offline = True
    policy: Clone

    def __init__(self, setup: zoo.Setup, settings: TD3BCSettings) -> None:
        env, self.settings, self._env = setup.env, settings, setup.env
        shape = settings.model_dump(include=set(Architecture.model_fields)) | {"critic": True}
        self.policy = policy = Clone(env.single_observation_space, env.single_action_space, **shape)
        self.transitions = Transitions(setup, policy.inputs, settings.batch_size)
        networks = nn.ModuleList([policy.actor, *policy.critics]).to(setup.device)
        self.transitions.require_room(
            networks, lambda row: [critic(row, policy.actor(row)) for critic in policy.critics]
        )
        self.targets = Target(networks)
        self.actor_descent = Descent((policy.actor.parameters(), settings.learning_rate))
        self.critic_descent = Descent((policy.critics.parameters(), settings.learning_rate))

    def iterate(self, progress: float) -> Mapping[str, float]:
        policy, settings, batch = self.policy, self.settings, self.transitions.sample()
        if not progress:
            self.targets.catch_up()
        values = torch.cat([critic(batch.inputs, batch.choices) for critic in policy.critics], 1)
        critic_loss = (values - self.returns(batch)[:, None]).square().mean()
        self.critic_descent.step(critic_loss, 1 - progress)
        if self._env.steps % settings.policy_delay == 0:
            actions = policy.actor(batch.inputs).tanh()
            own = policy.critics[0](batch.inputs, actions)
            self.actor_descent.step(
                actor_loss(own, actions, batch.choices, settings.alpha), 1 - progress
            )
            self.targets.follow(settings.tau)
        return {"critic_loss": critic_loss.item(), "value": values.mean().item()}

    @torch.no_grad()
    def returns(self, batch: Batch) -> Tensor:
        """r + gamma * min Q'(s', actor'(s') + noise), where the primed networks are targets."""
        (actor, *critics), settings = self.targets.network, self.settings
        noise = settings.target_policy_noise * torch.randn_like(batch.choices)
        noise = noise.clamp(-settings.target_noise_clip, settings.target_noise_clip)
        actions = (actor(batch.following).tanh() + noise).clamp(-1, 1)
        ahead = torch.cat([critic(batch.following, actions) for critic in critics], 1).amin(1)
        return batch.rewards + settings.gamma * batch.continues * ahead

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        return Bounds.objection(env.action_space)
