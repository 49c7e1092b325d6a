"""The left-right symmetry of the relative view."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

import zoo
from zoo_snake.boards import board_in, pack, unpack
from zoo_snake.observations import COLOUR, FOOD_RIGHT, RIGHT_SIGN, view_size
from zoo_snake.settings import SnakeSettings


def mirror_of(settings: SnakeSettings) -> zoo.Mirror | None:
    if (settings.observation, settings.actions) != ("view", "relative"):
        return None
    if len({size % 2 for size in settings.sizes}) > 1:  # the colour flips on even boards alone
        return None
    side, order = 2 * settings.radius + 1, np.arange(view_size(settings.radius))
    order[: side**2] = np.fliplr(order[: side**2].reshape(side, side)).flatten()
    signs = np.ones(len(order), np.float32)
    signs[[FOOD_RIGHT, RIGHT_SIGN]] = -1
    signs[COLOUR] = 1 if settings.sizes[0] % 2 else -1
    return zoo.Mirror(
        observation_order=order,
        observation_signs=signs,
        action_order=(2, 1, 0),
        deciding=[FOOD_RIGHT % len(order)],
        snapshot=partial(_reflected, settings.sizes),
    )


def _reflected(sizes: list[int], snapshot: NDArray[np.uint8]) -> NDArray[np.uint8]:
    games, grids = unpack([snapshot], sizes)
    board = board_in(grids[0])
    board[:] = np.fliplr(board)
    for column in ("col", "food_col"):
        games[column] = len(board) - 1 - games[column]
    games["heading"] = -games["heading"] % 4
    return pack(games, grids).ravel()
