"""The networks that DDPG trains, and the policy that acts with them."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

import zoo
from zoo.nn import Bounds, Inputs, Layers, Network

Array = NDArray[Any]
Parts = Mapping[str, Tensor]
JITTER = 0.1  # the deviation of a stochastic policy's noise, where the bounds are -1 and 1


class Architecture(Layers, defaults={"hidden": [256, 256]}):
    critics: int = Field(1, ge=1, le=16)
    """How many critics there are. The lowest value sets the target."""
    mirror: Literal["auto", "canonical", "augment", "off"] = "auto"
    """How the env's symmetry is used. auto is canonical where it declares one."""


class Networks(nn.Module):
    """The actor's outputs are actions once tanh has squashed them to between -1 and 1."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], actions: int, shape: Architecture):
        super().__init__()
        self.actor = nn.Sequential(*Network(shapes, actions, shape).children())
        critics = (Network(shapes, 1, shape, actions) for _ in range(shape.critics))
        self.critics = nn.ModuleList(critics)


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
        self._bounds = Bounds(action_space)
        self.networks = Networks(self.inputs.shapes, math.prod(action_space.shape), shape)

    def masked(self, observations: Any) -> tuple[dict[str, Tensor], Array | None]:
        """The parts that the networks are to see, and which of them were mirrored for that."""
        flips = None
        if self.canonical:
            flips = self.canonical.flips(observations)
            observations = self.canonical.observations(observations, flips)
        return self.inputs.tensors(observations), flips

    @torch.no_grad()
    def choose(self, parts: Parts) -> Array:
        choices: Tensor = self.networks.actor(self.inputs(parts)).tanh()
        return choices.numpy(force=True)

    def for_env(self, choices: Array, flips: Array | None) -> Array:
        if self.canonical:
            choices = self.canonical.actions(choices, flips)
        return self._bounds.for_env(choices)

    def act(self, observations: Any, deterministic: bool) -> Array:
        parts, flips = self.masked(observations)
        device = next(self.networks.parameters()).device
        choices = self.choose({name: part.to(device) for name, part in parts.items()})
        if not deterministic:
            choices = choices + JITTER * self.rng.standard_normal(choices.shape)
        return self.for_env(choices, flips)
