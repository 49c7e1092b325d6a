"""A network with egocentric features: directions relative to the player's position and heading.

Trapping and aiming depend on the angles between the heading and other objects. Dense layers alone
learn those so slowly that the agent settles for spinning with the trigger held down.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import zoo
from zoo_soccer.physics import (
    CARRY,
    HALF_LENGTH,
    HALF_WIDTH,
    REACH,
    SHOT_SPEED,
    TOP_SPEED,
    TOP_SPIN,
)
from zoo_soccer.rules import BALL, HEADING, OTHER, OTHER_CARRY, OWN, OWN_CARRY, WIDTH

PLAYER_SCALE = HALF_LENGTH, HALF_WIDTH, torch.pi, TOP_SPEED, TOP_SPEED, TOP_SPIN
SCALE = *PLAYER_SCALE, *PLAYER_SCALE, HALF_LENGTH, HALF_WIDTH, *[SHOT_SPEED] * 2, CARRY, CARRY


def egocentric(
    shape: Sequence[int], hidden: Sequence[int], activation: type[nn.Module]
) -> nn.Module:
    if len(shape) != 1 or shape[0] < WIDTH:
        raise zoo.ZooError("The network 'soccer' needs soccer's observations. Use mlp or cnn.")
    bearings = Bearings(shape[0] // WIDTH)
    width = bearings(torch.zeros(1, *shape)).shape[1]
    return nn.Sequential(bearings, zoo.lookup("network", "mlp")((width,), hidden, activation))


egocentric.needs_raw_observations = True  # type: ignore[attr-defined]


class Bearings(nn.Module):
    """Scales raw frames, and appends egocentric features of the newest one."""

    scale: Tensor

    def __init__(self, frames: int = 1) -> None:
        super().__init__()
        self.register_buffer("scale", 2 / torch.tensor(SCALE * frames), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map [batch, 18 * frames + n] to [batch, 18 * frames + 21 + n].

        The last n inputs, such as a critic's action, pass through unchanged.
        """
        frames = inputs[:, : len(self.scale)].detach()
        columns = frames[:, -WIDTH:].T.contiguous()  # [18, batch], for contiguous arithmetic
        x, y = columns[[BALL, OTHER, OWN]], columns[[BALL + 1, OTHER + 1, OWN + 1]]
        x[2], y[2] = HALF_LENGTH, 0
        x, y = x - columns[OWN], y - columns[OWN + 1]  # to the ball, the opponent and the goal
        nearness = (x * x + y * y + REACH**2).rsqrt()
        x, y = 2 * x * nearness, 2 * y * nearness
        headings = columns[[OWN + HEADING, OTHER + HEADING]]
        cos, sin = headings.cos(), headings.sin()
        ahead, left = x * cos[0] + y * sin[0], y * cos[0] - x * sin[0]
        carrying = 2 * columns[OWN_CARRY : OTHER_CARRY + 1].sign()
        features = torch.cat([x, y, ahead, left, nearness, cos, sin, carrying])
        return torch.cat([frames * self.scale, features.T, inputs[:, len(self.scale) :]], 1)
