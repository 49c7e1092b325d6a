"""The networks that DDPG trains, and the policy that acts with them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from zoo import rl
from zoo.nn import ActorAndCritics

NOISE_STD = 0.1  # of the noise in stochastic actions, on a scale where the bounds are -1 and 1


class Architecture(rl.PolicyLayers, defaults={"hidden": [256, 256]}):
    critics: int = Field(1, ge=1, le=16)
    """How many critics there are. The lowest value sets the target."""


class DDPGPolicy(rl.ContinuousPolicy):
    """A deterministic actor."""

    kind = "ddpg"
    architecture = Architecture
    networks: ActorAndCritics

    def build(self, arch: Architecture) -> None:
        size = self.size
        self.networks = ActorAndCritics(self.inputs.shapes, size, size, arch.critics, arch)

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        outputs: Tensor = self.networks.actor(inputs)
        return outputs.tanh()

    def scaled_actions(self, outputs: NDArray[Any], deterministic: bool) -> NDArray[Any]:
        noise = 0 if deterministic else NOISE_STD * self.rng.standard_normal(outputs.shape)
        return np.asarray(outputs + noise)
