"""The Q-network that DQN trains, and the policy that acts with it."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

import zoo
from zoo import rl
from zoo.nn import Features, Inputs, Layers, Network

Array = NDArray[Any]
EPSILON = 0.05  # how often stochastic play takes a random action, as in Mnih et al. (2015)


class Architecture(Layers):
    dueling: bool = True
    """Whether Q is a value plus advantages, each with its own copy of the last hidden layer."""
    mirror: Literal["auto", "canonical", "augment", "off"] = "auto"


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


class DQNPolicy(zoo.Policy):
    kind = "deep-q"
    takes_masks = True
    action_space: spaces.Discrete[np.int64]

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: spaces.Discrete[np.int64],
        symmetry: Mapping[str, Any] | None = None,
        **config: Any,
    ) -> None:
        arch = Architecture(**config)
        super().__init__(observation_space, action_space, **arch.model_dump(), symmetry=symmetry)
        self.canonical = zoo.Mirror(**symmetry).by_index(action_space) if symmetry else None
        self.inputs = Inputs(observation_space, arch.normalize_observations)
        self.for_env = rl.Categorical(action_space).for_env
        self.networks = QNetwork(self.inputs.shapes, int(action_space.n), arch)

    def act(self, observations: Any, deterministic: bool) -> Array:
        scores = self.scores(observations)
        if not deterministic:
            is_random = self.rng.random((len(scores), 1)) < EPSILON
            scores = np.where(is_random & (scores > -np.inf), self.rng.random(scores.shape), scores)
        return self.for_env(scores.argmax(1))

    def scores(self, observations: Any) -> Array:
        """Return Q, which is minus infinity for an illegal action."""
        masks = self.masks_for(observations)
        if self.canonical:
            flips = self.canonical.flips(observations)
            q_values = self.network_outputs(self.canonical.observations(observations, flips))
            q_values = self.canonical.action_masks(q_values, flips)  # they are ordered as masks are
        else:
            q_values = self.network_outputs(observations)
        return q_values if masks is None else np.where(masks, q_values, -np.inf)

    def probabilities(self, observations: Any) -> Array:
        scores = self.scores(observations)
        legal = scores > -np.inf
        probabilities: Array = EPSILON * legal / legal.sum(1, keepdims=True)
        probabilities[np.arange(len(scores)), scores.argmax(1)] += 1 - EPSILON
        return probabilities

    @torch.no_grad()
    def network_outputs(self, observations: Any) -> Array:
        tensors = self.inputs.tensors(observations, next(self.networks.parameters()).device)
        return np.asarray(self.networks(self.inputs(tensors)).numpy(force=True))
