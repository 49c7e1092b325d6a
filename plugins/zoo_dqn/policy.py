"""The Q-network that DQN trains, and the policy that acts with it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from zoo import rl
from zoo.nn import Features, Layers, Network

EPSILON = 0.05  # the default of sampling_eps, as in Mnih et al. (2015)


class Architecture(rl.PolicyLayers):
    dueling: bool = True
    """Whether Q is a value plus advantages, each with its own copy of the last hidden layer."""
    sampling_eps: float = Field(EPSILON, ge=0, le=1)
    """How often stochastic play takes a random action."""


class QNetwork(nn.Module):
    """Gives Q(s, a), [row, action]. If dueling, that is V + A - mean(A) (Wang et al., 2016)."""

    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]], actions: int, arch: Architecture
    ) -> None:
        super().__init__()
        self.trunk = Features(shapes, arch.network, arch.hidden[:-1], arch.activation)
        features = {"vector": (self.trunk.size,)}
        stream = Layers(hidden=arch.hidden[-1:], activation=arch.activation)
        self.advantages = Network(features, actions, stream)
        self.value = Network(features, 1, stream) if arch.dueling else None

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        features = {"vector": self.trunk(inputs)}
        q_values: Tensor = self.advantages(features)
        if self.value:
            q_values = self.value(features) + q_values - q_values.mean(1, keepdim=True)
        return q_values


class DQNPolicy(rl.DiscretePolicy):
    kind = "deep-q"
    architecture = Architecture
    networks: QNetwork

    def build(self, arch: Architecture) -> None:
        self.networks = QNetwork(self.inputs.shapes, self.size, arch)

    @property
    def _epsilon(self) -> float:
        """A variant may replace `build`, and bring an architecture that lacks the setting."""
        return float(self.config.get("sampling_eps", EPSILON))

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        q_values: Tensor = self.networks(inputs)
        return q_values

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        scores = self.scores(observations)
        if not deterministic:
            is_random = self.rng.random((len(scores), 1)) < self._epsilon
            scores = np.where(is_random & (scores > -np.inf), self.rng.random(scores.shape), scores)
        return self.for_env(scores.argmax(1))

    def probabilities(self, observations: Any) -> NDArray[Any]:
        scores = self.scores(observations)
        legal = scores > -np.inf
        probabilities: NDArray[Any] = self._epsilon * legal / legal.sum(1, keepdims=True)
        probabilities[np.arange(len(scores)), scores.argmax(1)] += 1 - self._epsilon
        return probabilities
