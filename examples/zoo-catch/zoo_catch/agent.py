"""Deep Q-learning (Mnih et al., 2015), with a target network that tracks the online one."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field
from torch import nn

import zoo
from zoo import rl
from zoo.nn import Descent, Layers, Network, Target
from zoo.recording import recorded


class QPolicy(zoo.Policy):
    kind = "catch-q"
    epsilon = 0.05  # the probability of a random action, unless it acts deterministically

    def __init__(
        self, observations: gymnasium.Space[Any], actions: spaces.Discrete[np.int64], **config: Any
    ) -> None:
        layers = Layers(**config)
        super().__init__(observations, actions, **layers.model_dump())
        self.first_action, self.n_actions = actions.start, int(actions.n)
        self.inputs = layers.inputs_for(observations)
        self.q = Network(self.inputs.shapes, self.n_actions, layers)

    @torch.no_grad()
    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        inputs = self.inputs(self.inputs.tensors(observations))
        return self.for_env(self.epsilon_greedy(inputs, 0 if deterministic else self.epsilon))

    def epsilon_greedy(self, inputs: Mapping[str, torch.Tensor], epsilon: float) -> NDArray[Any]:
        actions = self.greedy(inputs).numpy()
        exploring = self.rng.random(len(actions)) < epsilon
        actions[exploring] = self.rng.integers(self.n_actions, size=exploring.sum())
        return np.asarray(actions)

    @recorded
    def greedy(self, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        return torch.argmax(self.q(inputs), 1)

    def for_env(self, actions: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(actions + self.first_action)


class QSettings(Layers):
    buffer: str = "recent"
    """A name from `zoo list buffers`."""
    capacity: zoo.Count = Field(20_000, ge=1)
    """Steps that the buffer holds."""
    batch_size: int = Field(64, ge=1)
    """Transitions in each update."""
    learning_rate: float = Field(2e-3, gt=0)
    """The learning rate of Adam."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount."""


class QLearner(zoo.Agent):
    """Steps each env once, and takes one gradient step. It runs on the CPU."""

    Settings = QSettings
    policy: QPolicy

    def __init__(self, setup: zoo.Setup, settings: QSettings) -> None:
        self.settings, self.metrics, env = settings, rl.MetricAverages(), setup.env
        spaces = env.single_observation_space, env.single_action_space
        self.policy = QPolicy(*spaces, **settings.model_dump(include=set(Layers.model_fields)))
        setup = replace(setup, device="cpu")
        self.target = Target(self.policy.q)
        self.optimizer = Descent((self.policy.q.parameters(), settings.learning_rate))
        self.collector = rl.TransitionCollector(
            setup, self.policy.inputs, self.policy.for_env, settings.gamma
        )
        self.buffer = zoo.lookup("buffer", settings.buffer)(settings.capacity, setup.rng)

    def iterate(self, progress: float) -> Mapping[str, float]:
        policy, epsilon = self.policy, rl.linear(1, self.policy.epsilon, 3 * progress)
        self.buffer.add(self.collector.collect(partial(policy.epsilon_greedy, epsilon=epsilon)))
        if len(self.buffer) >= (size := min(self.settings.batch_size, self.settings.capacity)):
            self.learn_from(self.buffer.sample(size))
        return self.metrics.pop()

    @recorded
    def learn_from(self, rows: dict[str, torch.Tensor]) -> None:
        policy = self.policy
        batch = rl.Transitions.from_rows(rows, policy.inputs)
        next_values = self.target.network(batch.next_observations).amax(1)
        targets = rl.td_target(batch.rewards, batch.discounts, next_values)
        q_values = policy.q(batch.observations).gather(1, batch.actions[:, None])[:, 0]
        loss = nn.functional.huber_loss(q_values, targets)
        self.optimizer.step(loss)
        self.target.follow(0.02)
        self.metrics.add({"value_loss": loss, "mean_q": q_values.mean()})

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        is_discrete = isinstance(env.action_space, spaces.Discrete)
        return None if is_discrete else "it needs Discrete actions"
