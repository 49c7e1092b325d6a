"""Dense layers behind a fixed rescaling of the view, with which they learn several times sooner.

Each input is rescaled by itself. Nothing here knows a rule, a route or a safe move.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

import zoo
from zoo_snake.observations import EXTRAS, FOOD_AHEAD, FOOD_RIGHT, LENGTH


def focused(shape: Sequence[int], hidden: Sequence[int], activation: type[nn.Module]) -> nn.Module:
    """Any observation but a single view gets the usual layers alone."""
    usual = zoo.lookup("network", "cnn" if len(shape) > 1 else "mlp")
    layers: nn.Module = usual(shape, hidden, activation)
    side = math.isqrt(max(shape[0] - len(EXTRAS), 0))
    is_view = side % 2 and tuple(shape) == (side**2 + len(EXTRAS),)
    return nn.Sequential(Focus(side), layers) if is_view else layers


focused.needs_raw_observations = True  # type: ignore[attr-defined]


class Focus(nn.Module):
    """Shows a wall as a body that never leaves, centres the inputs, and enlarges the near ones."""

    scale: Tensor
    shift: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        offsets = (torch.arange(side) - side // 2).abs()
        distances = (offsets[:, None] + offsets).flatten().clamp(min=1)
        scale = torch.cat([3 / distances.sqrt(), torch.full([len(EXTRAS)], 1.5)])
        scale[[FOOD_AHEAD, FOOD_RIGHT, LENGTH]] = 3
        # A far cell is likelier to lie beyond the wall.
        usual = torch.cat([(0.12 * distances).clamp(max=0.9), torch.zeros(len(EXTRAS))])
        usual[LENGTH] = 0.5
        self.register_buffer("scale", scale)
        self.register_buffer("shift", -usual * scale)

    def forward(self, views: Tensor) -> Tensor:
        seen = views.abs()
        seen[:, -len(EXTRAS) :] = views[:, -len(EXTRAS) :]
        return torch.addcmul(self.shift, seen, self.scale)
