"""Dense and convolutional stacks, initialised orthogonally."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

import zoo
from zoo_networks.dense import Dense
from zoo_networks.sharded import ConvStack

# Channels, kernel, stride and padding of each convolution.
NATURE = ((32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0))  # Mnih et al. (2015)
NATURE_MIN_SIDE = 36
SMALL = ((16, 4, 2, 1), (32, 4, 2, 1), (32, 3, 2, 1))


def mlp(shape: Sequence[int], hidden: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()] if len(shape) > 1 else []
    for inputs, outputs in pairwise([math.prod(shape), *hidden]):
        layers += _init_block(Dense(inputs, outputs), activation)
    return nn.Sequential(*layers)


def cnn(shape: Sequence[int], hidden: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    """Build the Nature CNN for images, or two 3x3 convolutions for boards of single cells."""
    side = min(shape[-2:])
    board = ((16, 3, 1, 1), (32, 3, 2 if side > 8 else 1, 1))
    return _conv_stack(NATURE if side >= NATURE_MIN_SIDE else board, shape, hidden, activation)


def small_cnn(
    shape: Sequence[int], hidden: Sequence[int], activation: type[nn.Module]
) -> nn.Sequential:
    """Build a small CNN. On 42x42 it has a sixth of the Nature CNN's multiplications on 84x84."""
    return _conv_stack(SMALL, shape, hidden, activation)


def _conv_stack(
    layers: Sequence[tuple[int, int, int, int]],
    shape: Sequence[int],
    hidden: Sequence[int],
    activation: type[nn.Module],
) -> nn.Sequential:
    if len(shape) != 3:
        raise zoo.ZooError("A CNN needs images or boards. Use agent.network=mlp.")
    channels, convolutions = shape[0], nn.Sequential()
    for width, kernel, stride, padding in layers:
        convolutions.extend(
            _init_block(nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU)
        )
        channels = width
    with torch.no_grad():
        convolved = convolutions(torch.zeros(1, *shape)).shape[1:]
    return ConvStack(*convolutions, *mlp(convolved, hidden, activation))


def _init_block(layer: nn.Linear | nn.Conv2d, activation: type[nn.Module]) -> list[nn.Module]:
    nn.init.orthogonal_(layer.weight, gain=math.sqrt(2))
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return [layer, nn.ReLU(inplace=True) if activation is nn.ReLU else activation()]
