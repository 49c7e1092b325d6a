"""The three kinds of observation of a batch of boards: `view`, `board` and `pixels`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import zoo
from zoo_snake.rules import COL_STEP, ROW_STEP, UP, Grid, board_size, hunger_limit, time_to_free

WALL = FOOD = -1.0  # the view marks no food in its cells, and the board has no walls
# The indices of the extra entries that follow the cells in a view.
FOOD_AHEAD, FOOD_RIGHT, AHEAD_SIGN, RIGHT_SIGN, LENGTH, HUNGER, COLOUR = EXTRAS = range(-7, 0)
# A body cell that frees in t moves shows t / (t + 4). That tells short waits apart at any length.
HALF_WAIT = np.float32(4)


@zoo.compiled()
def view_size(radius: int) -> int:
    return (2 * radius + 1) ** 2 - FOOD_AHEAD


@zoo.compiled(inline="always")
def _from_edge(row: int, col: int, row_step: int, col_step: int, size: int) -> int:
    """Return the number of steps in that direction from the board's edge to a cell."""
    return row * row_step + col * col_step + (size - 1) * (row_step + col_step < 0)


@zoo.compiled(error_model="numpy")
def view(games: NDArray[Any], grids: Grid, radius: int, rotated: bool) -> NDArray[np.float32]:
    """Return [env, view_size]: the cells around the head, farthest row first, then the `EXTRAS`."""
    stride, side = grids.shape[1], 2 * radius + 1
    views = np.empty((len(games), view_size(radius)), np.float32)
    entered, shown = grids.reshape(-1, stride * stride), np.empty(stride * stride, np.float32)
    for i in range(len(games)):
        game, size = games[i], board_size(grids[i])
        unentered = time_to_free(game, 0)
        for cell in range(size * stride):  # for the whole board, as this loop vectorises
            wait = np.float32(max(np.int32(unentered + entered[i, cell]), np.int32(0)))
            shown[cell] = wait / (wait + HALF_WAIT)
        for cell in range(views.shape[1]):
            views[i, cell] = WALL
        facing = game.heading if rotated else UP
        ahead_row, ahead_col = ROW_STEP[facing], COL_STEP[facing]
        right_row, right_col = ahead_col, -ahead_row
        # The head's position on the rotated board gives the part of the view inside the walls.
        head_y = _from_edge(game.row, game.col, -ahead_row, -ahead_col, size)
        head_x = _from_edge(game.row, game.col, right_row, right_col, size)
        ahead_step, right_step = ahead_row * stride + ahead_col, right_row * stride + right_col
        corner = game.row * stride + game.col + radius * (ahead_step - right_step)
        left, end = max(radius - head_x, 0), min(radius - head_x + size, side)
        for y in range(max(radius - head_y, 0), min(radius - head_y + size, side)):
            cell, x = corner - y * ahead_step + left * right_step, left
            while x < end:  # unsigned indices are faster
                views[i, np.uintp(y * side + x)] = shown[np.uintp(cell)]
                cell, x = cell + right_step, x + 1

        out = views[i]
        down, across = game.food_row - game.row, game.food_col - game.col
        ahead, right = down * ahead_row + across * ahead_col, down * right_row + across * right_col
        out[FOOD_AHEAD], out[FOOD_RIGHT] = ahead / size, right / size
        out[AHEAD_SIGN], out[RIGHT_SIGN] = np.sign(ahead), np.sign(right)
        out[LENGTH] = game.length / (size * size)
        out[HUNGER] = game.hunger / hunger_limit(size)
        out[COLOUR] = 1 - 2 * ((head_y + head_x) & 1)
    return views


@zoo.compiled()
def board(games: NDArray[Any], grids: Grid) -> NDArray[np.float32]:
    """Return [env, size, size]: 0 if free, `FOOD`, or time-to-free over length (1 at the head)."""
    boards = np.empty(grids.shape, np.float32)
    for i in range(len(games)):
        game = games[i]
        for row, col in np.ndindex(grids[i].shape):
            boards[i, row, col] = max(time_to_free(game, grids[i, row, col]), 0) / game.length
        if game.length < grids[i].size:
            boards[i, game.food_row, game.food_col] = FOOD
    return boards


def pixels(games: NDArray[Any], grids: Grid) -> NDArray[np.uint8]:
    """Return [env, height, width, 3], up to 84 wide: red food, a green body and a cyan head."""
    boards = board(games, grids)
    green = np.where(boards > 0, 0.25 + 0.75 * boards, 0)
    colours = (255 * np.stack([boards == FOOD, green, boards == 1], axis=-1)).astype(np.uint8)
    scale = 84 // grids.shape[1]
    return np.repeat(np.repeat(colours, scale, axis=2), scale, axis=1)
