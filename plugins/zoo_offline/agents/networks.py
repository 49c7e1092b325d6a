"""The networks of the offline agents and of fitted Q evaluation."""

from collections.abc import Mapping
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

import zoo
from zoo.nn import Features

Parts = Mapping[str, Tensor]
Shapes = Mapping[str, tuple[int, ...]]


class Architecture(zoo.Settings):
    """The settings that a weights file records."""

    network: str = "auto"
    """A name from `zoo list networks`, or auto to choose by the observation's shape."""
    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field([64, 64], max_length=16)
    """The width of each dense layer."""
    activation: Literal["relu", "tanh", "silu"] = "relu"
    """What follows each dense layer."""
    normalize_observations: bool = True
    """Whether vector inputs are standardised by the data's statistics, which the weights keep."""


class Network(nn.Module):
    """From an observation, and `extra` more numbers such as an action, to `outputs`.

    Those numbers join a vector at the input, and a picture after the convolutions.
    """

    def __init__(self, shapes: Shapes, outputs: int, shape: Architecture, extra: int = 0) -> None:
        super().__init__()
        layers, plain = (shape.hidden, shape.activation), set(shapes) == {"vector"}
        self.encoder = None if extra and plain else Features(shapes, shape.network, *layers)
        width = self.encoder.size if self.encoder else shapes["vector"][0]
        self.mixer = Features({"vector": (width + extra,)}, "mlp", *layers) if extra else None
        self.head = nn.Linear(self.mixer.size if self.mixer else width, outputs)
        nn.init.uniform_(self.head.weight, -3e-3, 3e-3)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Parts, *extra: Tensor) -> Tensor:
        features = self.encoder(inputs) if self.encoder else inputs["vector"]
        if self.mixer:
            features = self.mixer({"vector": torch.cat([features, *extra], 1)})
        outputs: Tensor = self.head(features)
        return outputs


@torch.no_grad()
def follow(target: nn.Module, leader: nn.Module, share: float) -> None:
    """Move a target network that share of the way to the one that learns."""
    torch._foreach_lerp_(
        list[Tensor](target.parameters()), list[Tensor](leader.parameters()), share
    )
