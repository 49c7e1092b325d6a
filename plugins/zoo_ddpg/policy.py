"""The networks that DDPG trains, and the policy that acts with them."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pydantic import Field

import zoo
from zoo.nn import ActorAndCritics, Bounds, Inputs, Layers

Array = NDArray[Any]
NOISE_STD = 0.1  # of the noise in stochastic actions, on a scale where the bounds are -1 and 1


class Architecture(Layers, defaults={"hidden": [256, 256]}):
    critics: int = Field(1, ge=1, le=16)
    """How many critics there are. The lowest value sets the target."""
    mirror: Literal["auto", "canonical", "augment", "off"] = "auto"
    """How the env's symmetry is used. auto is canonical where it declares one."""


class DDPGPolicy(zoo.Policy):
    """A deterministic actor. With a `symmetry`, the networks see only its canonical side."""

    kind = "ddpg"
    action_space: spaces.Box

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: spaces.Box,
        symmetry: Mapping[str, Any] | None = None,
        **config: Any,
    ) -> None:
        arch = Architecture(**config)
        super().__init__(observation_space, action_space, **arch.model_dump(), symmetry=symmetry)
        self.canonical = zoo.Mirror(**symmetry) if symmetry else None
        self.inputs = Inputs(observation_space, arch.normalize_observations)
        self.bounds = Bounds(action_space)
        size = math.prod(action_space.shape)
        self.networks = ActorAndCritics(self.inputs.shapes, size, size, arch.critics, arch)

    def act(self, observations: Any, deterministic: bool) -> Array:
        flips = self.canonical and self.canonical.flips(observations)
        if self.canonical:
            observations = self.canonical.observations(observations, flips)
        actions = self.network_outputs(observations)
        if not deterministic:
            actions = actions + NOISE_STD * self.rng.standard_normal(actions.shape)
        actions = self.bounds.for_env(actions)
        return np.asarray(self.canonical.actions(actions, flips)) if self.canonical else actions

    @torch.no_grad()
    def network_outputs(self, observations: Any) -> Array:
        """Return the actor's actions, between -1 and 1."""
        tensors = self.inputs.tensors(observations, next(self.networks.parameters()).device)
        return np.asarray(self.networks.actor(self.inputs(tensors)).tanh().numpy(force=True))
