"""The networks that DDPG trains, and the policy that acts with them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

import zoo
from zoo.nn import Features, Inputs

Array = NDArray[Any]
Parts = Mapping[str, Tensor]
JITTER = 0.1  # the deviation of a stochastic policy's noise, where the bounds are -1 and 1


class Architecture(zoo.Settings):
    """The settings that a weights file records."""

    network: str = "auto"
    """A name from `zoo list networks`, or auto to choose by the observation's shape."""
    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field([256, 256], max_length=16)
    """The width of each dense layer."""
    activation: Literal["relu", "tanh", "silu"] = "relu"
    """What follows each dense layer."""
    critics: int = Field(1, ge=1, le=16)
    """How many critics there are. The lowest value sets the target."""
    normalize_observations: bool = False
    """Whether vector inputs are standardised by running statistics, which the weights keep."""
    mirror: Literal["auto", "canonical", "augment", "off"] = "auto"
    """How the env's symmetry is used. auto is canonical where it declares one."""


def _head(inputs: int, outputs: int) -> nn.Linear:
    """It starts out near 0, as in Lillicrap et al. (2016)."""
    layer = nn.Linear(inputs, outputs)
    nn.init.uniform_(layer.weight, -3e-3, 3e-3)
    nn.init.zeros_(layer.bias)
    return layer


class Critic(nn.Module):
    """The action joins a vector at the input, and a picture after the convolutions."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], actions: int, shape: Architecture):
        super().__init__()
        layers = shape.hidden, shape.activation
        self.encoder = (
            Features(shapes, shape.network, *layers) if set(shapes) != {"vector"} else None
        )
        width = self.encoder.size if self.encoder else shapes["vector"][0]
        network = "mlp" if self.encoder else shape.network
        self.trunk = Features({"vector": (width + actions,)}, network, *layers)
        self.head = _head(self.trunk.size, 1)

    def forward(self, inputs: Parts, actions: Tensor) -> Tensor:
        state = self.encoder(inputs) if self.encoder else inputs["vector"]
        values: Tensor = self.head(self.trunk({"vector": torch.cat([state, actions], 1)}))
        return values.squeeze(1)


class Networks(nn.Module):
    """The actor's outputs are actions once tanh has squashed them to between -1 and 1."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], actions: int, shape: Architecture):
        super().__init__()
        trunk = Features(shapes, shape.network, shape.hidden, shape.activation)
        self.actor = nn.Sequential(trunk, _head(trunk.size, actions))
        self.critics = nn.ModuleList(Critic(shapes, actions, shape) for _ in range(shape.critics))

    def values(self, inputs: Parts, actions: Tensor) -> Tensor:
        """[critic, row]"""
        return torch.stack([critic(inputs, actions) for critic in self.critics])


class DDPGPolicy(zoo.Policy):
    """Under `canonical`, both networks only ever see the canonical side of the `symmetry`."""

    kind = "ddpg"
    action_space: spaces.Box

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: spaces.Box,
        symmetry: Mapping[str, Any] | None = None,
        **config: Any,
    ) -> None:
        shape = Architecture(**config)
        super().__init__(observation_space, action_space, **shape.model_dump(), symmetry=symmetry)
        self.canonical = zoo.Mirror(**symmetry) if symmetry else None
        self.inputs = Inputs(observation_space, shape.normalize_observations)
        self.networks = Networks(self.inputs.shapes, math.prod(action_space.shape), shape)

    def masked(self, observations: Any) -> tuple[dict[str, Tensor], Array | None]:
        """The parts that the networks are to see, and which of them were mirrored for that."""
        flips = None
        if self.canonical:
            flips = self.canonical.flips(observations)
            observations = self.canonical.observations(observations, flips)
        return self.inputs.tensors(observations, next(self.networks.parameters()).device), flips

    @torch.no_grad()
    def choose(self, parts: Parts) -> Array:
        choices: Tensor = self.networks.actor(self.inputs(parts)).tanh()
        return choices.numpy(force=True)

    def for_env(self, choices: Array, flips: Array | None) -> Array:
        if self.canonical:
            choices = self.canonical.actions(choices, flips)
        low, high = self.action_space.low, self.action_space.high
        actions = (low / 2 + high / 2) + (high / 2 - low / 2) * choices.reshape(-1, *low.shape)
        return np.asarray(actions.clip(low, high), self.action_space.dtype)

    def act(self, observations: Any, deterministic: bool) -> Array:
        parts, flips = self.masked(observations)
        choices = self.choose(parts)
        if not deterministic:
            choices = choices + JITTER * self.rng.standard_normal(choices.shape)
        return self.for_env(choices, flips)
