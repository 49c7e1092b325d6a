"""Behaviour cloning: the policy learns to give the logged action."""

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium import spaces
from torch.nn import functional

import zoo
from zoo.nn import Bounds, Descent
from zoo_offline.agents.policies import Architecture, Clone
from zoo_offline.agents.transitions import OfflineSettings, Transitions


class BC(zoo.Agent):
    Settings = OfflineSettings
    needs_data = offline = True
    policy: Clone

    def __init__(self, setup: zoo.Setup, settings: OfflineSettings) -> None:
        env, shape = setup.env, settings.model_dump(include=set(Architecture.model_fields))
        self.policy = Clone(env.single_observation_space, env.single_action_space, **shape)
        self.transitions = Transitions(setup, self.policy.inputs, settings.batch_size)
        actor = self.policy.actor.to(setup.device)
        self.transitions.require_room(actor, actor)
        self.descent = Descent((actor.parameters(), settings.learning_rate))

    def iterate(self, progress: float) -> Mapping[str, float]:
        batch = self.transitions.sample(following=False)
        outputs = self.policy.actor(batch.inputs)
        if batch.choices.is_floating_point():
            loss = functional.mse_loss(outputs.tanh(), batch.choices)
        else:
            loss = functional.cross_entropy(outputs, batch.choices)
        self.descent.step(loss, 1 - progress)
        return {"clone_loss": loss.item()}

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        if isinstance(env.action_space, spaces.Discrete) or not Bounds.objection(env.action_space):
            return None
        return "it needs Discrete actions, or a Box of floats with finite bounds"
