"""The policy that SAC trains: a Gaussian, squashed into the actions' bounds by tanh."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

import zoo
from zoo.nn import ActorAndCritics, Bounds, Inputs, Layers

Array = NDArray[Any]


class Architecture(Layers, defaults={"hidden": [256, 256]}):
    critics: int = Field(2, ge=1, le=16)
    """How many critics there are. The lowest value counts."""
    mirror: Literal["auto", "canonical", "augment", "off"] = "auto"


class Temperature(nn.Module):
    """Alpha, which is learned as its logarithm so that it stays positive."""

    def __init__(self) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.zeros(1))

    def reset(self, value: float) -> None:
        nn.init.constant_(self.log, math.log(value))

    def forward(self) -> Tensor:
        return self.log.detach().exp()


class SACPolicy(zoo.Policy):
    """The actor gives each action's mean, and then each one's log standard deviation."""

    kind = "soft-actor-critic"
    log_std_range = -10.0, 2.0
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
        self.bounds, self.size = Bounds(action_space), math.prod(action_space.shape)
        self.networks = ActorAndCritics(
            self.inputs.shapes, 2 * self.size, self.size, arch.critics, arch
        )
        self.temperature = Temperature()  # so that training on from these weights keeps it

    def act(self, observations: Any, deterministic: bool) -> Array:
        flips = self.canonical and self.canonical.flips(observations)
        if self.canonical:
            observations = self.canonical.observations(observations, flips)
        outputs = self.network_outputs(observations)
        noise = 0 if deterministic else self.rng.standard_normal((len(outputs), self.size))
        actions = self.bounds.for_env(self.sample(outputs, noise))
        return np.asarray(self.canonical.actions(actions, flips)) if self.canonical else actions

    def sample(self, outputs: Array, noise: Array | float) -> Array:
        """Return tanh(mean + std * noise), [row, action], as `rl.squashed_gaussian` does."""
        means, log_stds = outputs[:, : self.size], outputs[:, self.size :].clip(*self.log_std_range)
        return np.asarray(np.tanh(means + np.exp(log_stds) * noise), np.float32)

    @torch.no_grad()
    def network_outputs(self, observations: Any) -> Array:
        tensors = self.inputs.tensors(observations, next(self.networks.parameters()).device)
        return np.asarray(self.networks.actor(self.inputs(tensors)).numpy(force=True))
