"""Dense layers after a fixed rescaling of the view, which makes them learn several times faster.

Each input is rescaled independently. Nothing here encodes a rule, a route or a safe move.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

import zoo
from zoo_snake.observations import EXTRAS, FOOD_AHEAD, FOOD_RIGHT, LENGTH


def focused(shape: Sequence[int], hidden: Sequence[int], activation: type[nn.Module]) -> nn.Module:
    """Build the network. Any observation other than a single view gets a plain MLP or CNN."""
    build = zoo.lookup("network", "cnn" if len(shape) > 1 else "mlp")
    layers: nn.Module = build(shape, hidden, activation)
    side = math.isqrt(max(shape[0] - len(EXTRAS), 0))
    is_view = side % 2 and tuple(shape) == (side**2 + len(EXTRAS),)
    return nn.Sequential(Focus(side), layers) if is_view else layers


focused.needs_raw_observations = True  # type: ignore[attr-defined]


class Focus(nn.Module):
    """Treats a wall as a permanent body cell, centres the inputs, and scales up the near ones."""

    scale: Tensor
    shift: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        offsets = (torch.arange(side) - side // 2).abs()
        distances = (offsets[:, None] + offsets).flatten().clamp(min=1)
        scale = torch.cat([3 / distances.sqrt(), torch.full([len(EXTRAS)], 1.5)])
        scale[[FOOD_AHEAD, FOOD_RIGHT, LENGTH]] = 3
        # A far cell is likelier to lie beyond the wall.
        typical = torch.cat([(0.12 * distances).clamp(max=0.9), torch.zeros(len(EXTRAS))])
        typical[LENGTH] = 0.5
        self.register_buffer("scale", scale)
        self.register_buffer("shift", -typical * scale)

    def forward(self, views: Tensor) -> Tensor:
        """Rescale `views`, [batch, cells + extras]. The shape stays the same."""
        is_cell = torch.arange(views.shape[1], device=views.device) < views.shape[1] - len(EXTRAS)
        return torch.addcmul(self.shift, torch.where(is_cell, views.abs(), views), self.scale)
