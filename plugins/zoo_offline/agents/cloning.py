"""Behaviour cloning: the policy learns to predict the logged action."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
from gymnasium import spaces
from torch.nn import functional

import zoo
from zoo import rl
from zoo.nn import Bounds, Descent
from zoo.recording import recorded
from zoo_offline.agents.policies import Architecture, Clone
from zoo_offline.agents.transitions import DatasetSampler, OfflineSettings, state_from_format_1


class BC(zoo.Agent):
    Settings = OfflineSettings
    needs_data = offline = takes_masks = True
    policy_class: ClassVar[type[Clone]] = Clone
    policy: Clone

    def __init__(self, setup: zoo.Setup, settings: OfflineSettings) -> None:
        env, architecture = setup.env, settings.model_dump(include=set(Architecture.model_fields))
        self.settings, self.metrics = settings, rl.MetricAverages()
        self.policy = self.policy_class(
            env.single_observation_space, env.single_action_space, **architecture
        )
        self.sampler = DatasetSampler(setup, self.policy.inputs, settings.batch_size)
        actor = self.policy.actor.to(setup.device)
        self.sampler.require_memory(actor, actor)
        self.optimizer = Descent((actor.parameters(), lambda: self.settings.learning_rate))

    def iterate(self, progress: float) -> Mapping[str, float]:
        self.learn_from(self.sampler.draw(), progress)
        return self.metrics.pop()

    @recorded
    def learn_from(self, drawn: rl.Transitions, progress: float) -> None:
        batch = self.sampler.prepare(drawn)
        outputs = self.policy.actor(batch.observations)
        if batch.actions.is_floating_point():
            loss = functional.mse_loss(outputs.tanh(), batch.actions)
        else:
            loss = functional.cross_entropy(rl.masked(outputs, batch.action_masks), batch.actions)
        grad_norm = self.optimizer.step(loss, rl.linear(1, 0, progress))
        self.metrics.add({"clone_loss": loss, "grad_norm": grad_norm})

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state_from_format_1(state)

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        if isinstance(env.action_space, spaces.Discrete) or not Bounds.objection(env.action_space):
            return None
        return "it needs Discrete actions, or a Box of floats with finite bounds"
