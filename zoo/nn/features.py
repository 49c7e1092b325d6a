"""The trunk of a policy: a registered network for each part of the observation."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from zoo.errors import ZooError, suggest, with_place
from zoo.nn.parts import ByParts, Shapes
from zoo.plugins.registry import lookup, registry
from zoo.protocols.modes import eval_mode

WHOLE = "whole"  # the key of a network that takes all parts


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
    takes the grids if there are any, and otherwise the vector. One that `takes_parts` gets all.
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
        self._takes_parts = takes_parts(network)
        layers = hidden, ACTIVATIONS[activation]
        if self._takes_parts:
            if not isinstance(shapes, Shapes):
                raise ZooError(f"'{network}' takes parts, so pass it `inputs.shapes` as they are.")
            with _blaming(network):
                self.parts[WHOLE] = ByParts(lookup("network", network), shapes, *layers)
            blank = {part: torch.zeros(2, *shape) for part, shape in shapes.items()}
            self.size = _width(network, self.parts[WHOLE], blank)
            return
        self.size = 0
        has_grids = any(len(shape) > 1 for shape in shapes.values())
        for part, shape in shapes.items():
            name = "cnn" if len(shape) > 1 else "mlp"
            if network.casefold() != "auto" and (len(shape) > 1 or not has_grids):
                name = network
            with _blaming(name):
                self.parts[part] = lookup("network", name)(shape, *layers)
            self.size += _width(name, self.parts[part], torch.zeros(2, *shape))

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        features: list[Tensor] = [
            network(inputs if self._takes_parts else inputs[part])
            for part, network in self.parts.items()
        ]
        return torch.cat(features, dim=1) if len(features) > 1 else features[0]


def declares(network: str, attribute: str) -> bool:
    """Return True if a network of this name exists, and has the attribute set."""
    entry = registry().find("network", network)
    return bool(entry and getattr(entry.load(), attribute, False))


def takes_parts(network: str) -> bool:
    return declares(network, "takes_parts")


def _width(name: str, network: nn.Module, two_rows: object) -> int:
    with _blaming(name), torch.no_grad(), eval_mode(network):
        outputs = network(two_rows)
    if not (isinstance(outputs, Tensor) and outputs.ndim == 2 and len(outputs) == 2):
        given = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        raise ZooError(
            f"The network '{name}' has to return features of shape (batch, size). For a batch of "
            f"2 it gave {given}."
        )
    return outputs.shape[1]


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ZooError(
            f"The network '{name}' failed ({with_place(error)}). It is built as "
            "`network(shape, hidden, activation)`, which returns a torch module. dqn and the "
            "agents built on it keep the last of agent.hidden for their own layer."
        ) from error
