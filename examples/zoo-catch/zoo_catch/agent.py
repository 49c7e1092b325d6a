"""Deep Q-learning (Mnih et al., 2015), with a target network that trails the learned one."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field
from torch import nn

import zoo
from zoo.nn import Inputs, Layers, Network, Target


class QPolicy(zoo.Policy):
    kind = "catch-q"
    epsilon = 0.05  # how often it acts at random, unless it is deterministic

    def __init__(self, observations: Any, actions: Any, **config: Any) -> None:
        layers = Layers(**config)
        super().__init__(observations, actions, **layers.model_dump())
        self.first, self.count = actions.start, int(actions.n)
        self.inputs = Inputs(observations, layers.normalize_observations)
        self.values = nn.Sequential(self.inputs, Network(self.inputs.shapes, self.count, layers))

    @torch.no_grad()
    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        choices = self.values(self.inputs.tensors(observations)).argmax(1).numpy()
        if not deterministic:
            exploring = self.rng.random(len(choices)) < self.epsilon
            choices[exploring] = self.rng.integers(self.count, size=exploring.sum())
        return np.asarray(choices + self.first)


class QSettings(Layers):
    buffer: str = "recent"
    """A name from `zoo list buffers`."""
    capacity: zoo.Count = Field(20_000, ge=1)
    """Steps that the buffer holds."""
    batch_size: int = Field(64, ge=1)
    """Rows in each update."""
    learning_rate: float = Field(2e-3, gt=0)
    """Adam's."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount."""


class QLearner(zoo.Agent):
    """Steps each env once, and takes one gradient step. It runs on the CPU."""

    Settings = QSettings
    policy: QPolicy

    def __init__(self, setup: zoo.Setup, settings: QSettings) -> None:
        self.env, self.settings = setup.env, settings
        spaces = self.env.single_observation_space, self.env.single_action_space
        self.policy = QPolicy(*spaces, **settings.model_dump(include=set(Layers.model_fields)))
        self.target = Target(self.policy.values[1])
        self.optimizer = torch.optim.Adam(self.policy.values.parameters(), settings.learning_rate)
        self.buffer = zoo.lookup("buffer", settings.buffer)(settings.capacity, setup.rng)

    def iterate(self, progress: float) -> Mapping[str, float]:
        self.policy.epsilon = max(QPolicy.epsilon, 1 - 3 * progress)
        self.buffer.add(rows := self._step())
        self.policy.inputs.update(rows)
        del self.policy.epsilon

        batch = self.buffer.sample(min(self.settings.batch_size, len(self.buffer)))
        following = {part: batch[f"next {part}"] for part in self.policy.inputs.shapes}
        future = self.target.network(self.policy.inputs(following)).amax(1) * ~batch["terminated"]
        values = self.policy.values(batch).gather(1, batch["choice"][:, None])[:, 0]
        loss = nn.functional.huber_loss(values, batch["reward"] + self.settings.gamma * future)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.target.follow(0.02)
        return {"value_loss": loss.item()}

    def _step(self) -> dict[str, torch.Tensor]:
        env, tensors = self.env, self.policy.inputs.tensors
        rows, actions = tensors(env.observation), self.policy.act(env.observation, False)
        _, rewards, terminated, truncated, _ = env.step(actions)
        # An env that ended already shows its next episode, and a truncated one still has a future.
        following = {part: column.clone() for part, column in tensors(env.observation).items()}
        if truncated.any():
            for part, column in tensors(env.final_observations(truncated)).items():
                following[part][torch.as_tensor(truncated)] = column
        return {
            **rows,
            **{f"next {part}": column for part, column in following.items()},
            "choice": torch.as_tensor(actions - self.policy.first),
            "reward": torch.as_tensor(rewards, dtype=torch.float32),
            "terminated": torch.as_tensor(terminated),
        }

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        is_discrete = isinstance(env.action_space, spaces.Discrete)
        return None if is_discrete else "it needs Discrete actions"
