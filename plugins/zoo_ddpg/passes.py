"""The two ways through a network: outputs forwards, and slopes back.

A value's slope is the derivative of the loss by that value, and has its shape. Slopes go back along
the latest pass forwards.
"""

from collections.abc import Callable, Mapping
from typing import Protocol

import torch
from torch import Tensor, nn

from zoo.nn import Layers

# Multiplications in a layer, above which the products leave little to gain over autograd.
SMALL = 20_000_000


class Passes(Protocol):
    """To be called under `torch.no_grad`."""

    def forward(self, inputs: Mapping[str, Tensor], *actions: Tensor) -> Tensor:
        """The outputs of an actor, or with actions those of a critic."""

    def to_parameters(self, slopes: Tensor) -> None:
        """From the slopes of the outputs, give each parameter its `grad`."""

    def to_actions(self, slopes: Tensor) -> Tensor:
        """From the slopes of the outputs, those of the actions."""


class Autograd:
    """For any network."""

    def __init__(self, network: nn.Module) -> None:
        self._network, self._parameters = network, list(network.parameters())

    def forward(self, inputs: Mapping[str, Tensor], *actions: Tensor) -> Tensor:
        self._trained = [p for p in self._parameters if p.requires_grad]  # this may change in a run
        self._actions = [part.detach().requires_grad_() for part in actions]
        with torch.set_grad_enabled(bool(self._trained)):  # a target needs no graph
            outputs: Tensor = self._network(inputs, *self._actions)
        self._outputs = outputs
        return outputs.detach()

    def to_parameters(self, slopes: Tensor) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        torch.autograd.backward(self._outputs, slopes, inputs=self._trained)

    def to_actions(self, slopes: Tensor) -> Tensor:
        return torch.autograd.grad(self._outputs, self._actions, slopes)[0]


class WrittenOut:
    """For dense layers with a ReLU between each two. A layer is y = x W' + b."""

    def __init__(self, network: nn.Module) -> None:
        self._layers = [(m.weight, m.bias) for m in network.modules() if isinstance(m, nn.Linear)]

    def forward(self, inputs: Mapping[str, Tensor], *actions: Tensor) -> Tensor:
        x = inputs["vector"]
        self._seen = x.shape[1]
        self._xs = [torch.cat([x, *actions], 1) if actions else x]
        for weight, bias in self._layers[:-1]:
            self._xs.append(nn.functional.linear(self._xs[-1], weight, bias).relu_())
        return nn.functional.linear(self._xs[-1], *self._layers[-1])

    def to_parameters(self, slopes: Tensor) -> None:
        for (weight, bias), x, dy in zip(self._layers, self._xs, self._dys(slopes), strict=True):
            weight.grad, bias.grad = dy.T.mm(x), dy.sum(0)

    def to_actions(self, slopes: Tensor) -> Tensor:
        first_weight, _ = self._layers[0]
        return self._dys(slopes)[0].mm(first_weight[:, self._seen :])

    def _dys(self, slopes: Tensor) -> list[Tensor]:
        """The slopes of each layer's y."""
        dys = [slopes]
        for index in reversed(range(1, len(self._layers))):
            weight, _ = self._layers[index]
            active = self._xs[index].sign()  # 1 where the ReLU before it let a value through, or 0
            dys.append(dys[-1].mm(weight).mul_(active))
        return dys[::-1]


def quickest(
    network: nn.Module, parts: Mapping[str, object], layers: Layers, rows: int
) -> Callable[[nn.Module], Passes]:
    """The kind of passes for batches of that many rows through a network of these `layers`."""
    # No plugin can take the name "mlp", and that network has nothing but layers and activations.
    plain = layers.network.casefold() in ("auto", "mlp") and layers.activation == "relu"
    small = rows * max(p.numel() for p in network.parameters()) < SMALL
    return WrittenOut if plain and small and set(parts) == {"vector"} else Autograd
