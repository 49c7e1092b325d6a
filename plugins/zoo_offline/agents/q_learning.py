"""Double DQN on logged steps, kept honest about the actions that the data lacks.

Discrete BCQ (Fujimoto et al., 2019) rules those out, and CQL (Kumar et al., 2020) talks them down.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor
from torch.nn import functional

import zoo
from zoo.nn import Descent, Target
from zoo_offline.agents.policies import Architecture, QValues
from zoo_offline.agents.transitions import Batch, Transitions, ValueSettings


class DoubleDQN(zoo.Agent):
    needs_data = offline = True
    policy: QValues

    def __init__(self, setup: zoo.Setup, settings: ValueSettings) -> None:
        env, self.settings = setup.env, settings
        shape = settings.model_dump(include={*Architecture.model_fields, "threshold"})
        self.policy = QValues(env.single_observation_space, env.single_action_space, **shape)
        self.transitions = Transitions(setup, self.policy.inputs, settings.batch_size)
        networks = torch.nn.ModuleList(filter(None, (self.policy.q, self.policy.clone)))
        self.descent = Descent((networks.to(setup.device).parameters(), settings.learning_rate))
        self.transitions.require_room(networks, self.policy.allowed_values)
        self.target = Target(self.policy.q)

    def iterate(self, progress: float) -> Mapping[str, float]:
        if not progress:
            self.target.catch_up()
        self.target.follow(self.settings.tau)
        batch = self.transitions.sample()
        values = self.policy.q(batch.inputs)
        logged = values.gather(1, batch.choices[:, None])[:, 0]
        td_loss = functional.smooth_l1_loss(logged, self.returns(batch))
        caution = self.caution(batch, values)
        self.descent.step(td_loss + caution, 1 - progress)
        return {"td_loss": td_loss.item(), "caution": caution.item(), "value": logged.mean().item()}

    @torch.no_grad()
    def returns(self, batch: Batch) -> Tensor:
        """r + gamma * Q'(s', the action that the policy takes there)"""
        best = self.policy.allowed_values(batch.following).argmax(1, keepdim=True)
        ahead: Tensor = self.target.network(batch.following).gather(1, best)[:, 0]
        return batch.rewards + self.settings.gamma * batch.continues * ahead

    def caution(self, batch: Batch, values: Tensor) -> Tensor:
        """What is added to the loss."""
        raise NotImplementedError

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        return (
            None if isinstance(env.action_space, spaces.Discrete) else "it needs Discrete actions"
        )


class BCQSettings(ValueSettings):
    threshold: float = Field(0.3, gt=0, le=1)
    """An action is allowed if its cloned probability is at least this share of the likeliest."""


class BCQ(DoubleDQN):
    Settings = BCQSettings

    def caution(self, batch: Batch, values: Tensor) -> Tensor:
        """The clone's cross-entropy."""
        clone: Any = self.policy.clone
        return functional.cross_entropy(clone(batch.inputs), batch.choices)


class CQLSettings(ValueSettings):
    alpha: float = Field(1.0, ge=0)
    """The weight of the term that lowers the values of actions other than the logged one."""


class CQL(DoubleDQN):
    Settings = CQLSettings
    settings: CQLSettings

    def caution(self, batch: Batch, values: Tensor) -> Tensor:
        """alpha * (logsumexp Q - Q of the logged action), which is a cross-entropy too."""
        return self.settings.alpha * functional.cross_entropy(values, batch.choices)
