"""Double DQN on logged steps, with a regulariser against the actions that the data lacks.

Discrete BCQ (Fujimoto et al., 2019) rules those out, and CQL (Kumar et al., 2020) lowers their Q.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor
from torch.nn import functional

import zoo
from zoo import rl
from zoo.nn import Descent, Target, eval_mode
from zoo.recording import recorded
from zoo_offline.agents.policies import Architecture, QValues
from zoo_offline.agents.transitions import DatasetSampler, ValueSettings, state_from_format_1


class DoubleDQN(zoo.Agent):
    needs_data = offline = takes_masks = True
    policy_class: ClassVar[type[QValues]] = QValues
    policy: QValues

    def __init__(self, setup: zoo.Setup, settings: ValueSettings) -> None:
        env, self.settings, self.metrics = setup.env, settings, rl.MetricAverages()
        architecture = settings.model_dump(include={*Architecture.model_fields, "threshold"})
        self.policy = self.policy_class(
            env.single_observation_space, env.single_action_space, **architecture
        )
        self.sampler = DatasetSampler(setup, self.policy.inputs, settings.batch_size)
        networks = torch.nn.ModuleList(filter(None, (self.policy.q, self.policy.clone)))
        parameters = networks.to(setup.device).parameters()
        self.optimizer = Descent((parameters, lambda: self.settings.learning_rate))
        self.sampler.require_memory(networks, self.policy.allowed_values)
        self.target = Target(self.policy.q)

    def iterate(self, progress: float) -> Mapping[str, float]:
        if not progress:
            self.target.catch_up()
        self.learn_from(self.sampler.draw(self.settings.gamma), progress)
        return self.metrics.pop()

    @recorded
    def learn_from(self, drawn: rl.Transitions, progress: float) -> None:
        self.target.follow(self.settings.tau)
        batch = self.sampler.prepare(drawn)
        q_values = rl.masked(self.policy.q(batch.observations), batch.action_masks)
        logged = q_values.gather(1, batch.actions[:, None])[:, 0]
        td_loss = functional.smooth_l1_loss(logged, self.q_target(batch))
        regularizer = self.regularizer(batch, q_values)
        grad_norm = self.optimizer.step(td_loss + regularizer, rl.linear(1, 0, progress))
        metrics = {"td_loss": td_loss, "regularizer": regularizer, "mean_q": logged.mean()}
        self.metrics.add(metrics | {"grad_norm": grad_norm})

    @torch.no_grad()
    def q_target(self, batch: rl.Transitions) -> Tensor:
        """Return r + gamma * Q'(s', a'), [row], where a' is the action that the policy takes."""
        with eval_mode(*filter(None, (self.policy.q, self.policy.clone))):
            allowed = self.policy.allowed_values(batch.next_observations, batch.next_action_masks)
        return rl.double_q_target(batch, self.target.network(batch.next_observations), allowed)

    @abstractmethod
    def regularizer(self, batch: rl.Transitions, q_values: Tensor) -> Tensor:
        """Return the term that is added to the TD loss. `q_values` is [row, action]."""

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state_from_format_1(state)

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        if isinstance(env.action_space, spaces.Discrete):
            return None
        return "it needs Discrete actions"


class BCQSettings(ValueSettings):
    threshold: float = Field(0.3, gt=0, le=1)
    """An action is allowed if its cloned probability is at least this fraction of the likeliest."""


class BCQ(DoubleDQN):
    Settings = BCQSettings

    def regularizer(self, batch: rl.Transitions, q_values: Tensor) -> Tensor:
        """Return the cross-entropy of the network that clones the behaviour policy."""
        assert self.policy.clone is not None  # BCQ's threshold is above 0
        logits = rl.masked(self.policy.clone(batch.observations), batch.action_masks)
        return functional.cross_entropy(logits, batch.actions)


class CQLSettings(ValueSettings):
    alpha: zoo.Schedulable = Field(1.0, ge=0)
    """The weight of the term that lowers the values of actions other than the logged one."""


class CQL(DoubleDQN):
    Settings = CQLSettings
    settings: CQLSettings

    def regularizer(self, batch: rl.Transitions, q_values: Tensor) -> Tensor:
        """Return alpha * (logsumexp Q - Q of the logged action), which is a cross-entropy too."""
        return self.settings.alpha * functional.cross_entropy(q_values, batch.actions)
