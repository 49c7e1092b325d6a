"""The policy that SAC trains: a Gaussian, squashed into the actions' bounds by tanh."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from zoo import rl
from zoo.nn import ActorAndCritics

Values = TypeVar("Values", NDArray[Any], Tensor)


class Architecture(rl.PolicyLayers, defaults={"hidden": [256, 256]}):
    critics: int = Field(2, ge=1, le=16)
    """How many critics there are. The lowest value counts."""


class Temperature(nn.Module):
    """Alpha, which is learned as its logarithm so that it stays positive."""

    def __init__(self) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.zeros(1))

    def reset(self, value: float) -> None:
        nn.init.constant_(self.log, math.log(max(value, 1e-30)))  # a schedule may reach 0

    def forward(self) -> Tensor:
        return self.log.detach().exp()


class SACPolicy(rl.ContinuousPolicy):
    """The actor gives each action's mean, and then each one's log standard deviation."""

    kind = "soft-actor-critic"
    architecture = Architecture
    log_std_range = -10.0, 2.0
    networks: ActorAndCritics

    def build(self, arch: Architecture) -> None:
        self.networks = ActorAndCritics(
            self.inputs.shapes, 2 * self.size, self.size, arch.critics, arch
        )
        self.temperature = Temperature()  # so that training on from these weights keeps it

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        outputs: Tensor = self.networks.actor(inputs)
        return outputs

    def scaled_actions(self, outputs: NDArray[Any], deterministic: bool) -> NDArray[Any]:
        noise = 0 if deterministic else self.rng.standard_normal((len(outputs), self.size))
        return self.sample(outputs, noise)

    def scaled_mode(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.size].tanh()

    def gaussian(self, outputs: Values) -> tuple[Values, Values]:
        """Return the means and the clipped log standard deviations, each [row, action]."""
        return outputs[:, : self.size], outputs[:, self.size :].clip(*self.log_std_range)

    def sample(self, outputs: NDArray[Any], noise: Any) -> NDArray[Any]:
        """Return the actions, [row, action], for `noise`: a number, or an array of that shape."""
        return np.asarray(rl.squashed_sample(*self.gaussian(outputs), noise)[0], np.float32)
