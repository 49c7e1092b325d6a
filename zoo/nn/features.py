"""The trunk of a policy: a registered network for each part of the observation."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from zoo.errors import ZooError, suggest
from zoo.plugins.registry import lookup
from zoo.protocols.modes import eval_mode


class NormalizedReLU(nn.Module):
    """Layer normalisation (Ba et al., 2016) with no parameters, and then ReLU."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(nn.functional.layer_norm(features, features.shape[-1:]))


ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "silu": nn.SiLU,
    "layernorm-relu": NormalizedReLU,
}


class Features(nn.Module):
    """Turns the output of `Inputs` into features of shape (batch, size).

    With the network "auto" a vector goes through "mlp" and a grid through "cnn". A named network
    takes the grids if there are any, and otherwise the vector.
    """

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        network: str = "auto",
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
    ) -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise ZooError(f"Unknown activation '{activation}'. {suggest(activation, ACTIVATIONS)}")
        self.parts = nn.ModuleDict()
        self.size = 0
        has_grids = any(len(shape) > 1 for shape in shapes.values())
        for part, shape in shapes.items():
            name = "cnn" if len(shape) > 1 else "mlp"
            if network.casefold() != "auto" and (len(shape) > 1 or not has_grids):
                name = network
            self.parts[part] = lookup("network", name)(shape, hidden, ACTIVATIONS[activation])
            with torch.no_grad(), eval_mode(self.parts[part]):
                self.size += self.parts[part](torch.zeros(2, *shape)).shape[1]

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        features: list[Tensor] = [network(inputs[part]) for part, network in self.parts.items()]
        return torch.cat(features, dim=1) if len(features) > 1 else features[0]
