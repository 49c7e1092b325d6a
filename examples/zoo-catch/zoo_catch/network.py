"""A network that any agent built on `zoo.nn.Features` can use: --set agent.network=residual."""

import math
from collections.abc import Sequence

from torch import Tensor, nn


class Residual(nn.Module):
    """The first entry of `hidden` sets the width, and each further one adds a residual block."""

    def __init__(
        self, shape: Sequence[int], hidden: Sequence[int], activation: type[nn.Module]
    ) -> None:
        super().__init__()
        width, *inner = hidden
        self.entry = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), activation())
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, n), activation(), nn.Linear(n, width)) for n in inner
        )

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.entry(inputs)
        for block in self.blocks:
            features = features + block(features)
        return features
