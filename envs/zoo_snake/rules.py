"""The rules of snake, compiled. One kernel serves the single and the batched env.

A board is a `GAME` record plus a grid that holds the tick at which the head last entered each
cell. A cell frees in `entered - tick + length` moves, so a move writes one cell and the body
needs no list. The record holds the RNG state too, which makes a snapshot a plain copy.

Where sizes are mixed, every grid fits the largest, and its cells beyond the board are `OUTSIDE`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import zoo

GAME = np.dtype(
    [("random", "<u8")]
    + [
        (name, "<i4")
        for name in ("row", "col", "heading", "food_row", "food_col", "length", "tick", "hunger")
    ]
)
Game = Any  # one GAME record: numba reads its fields by name
Grid = NDArray[np.int32]

UP, RIGHT, DOWN, LEFT = range(4)
ROW_STEP = (-1, 0, 1, 0)
COL_STEP = (0, 1, 0, -1)
START_LENGTH = 3
OUTSIDE = -1
NO_SHAPING, DISTANCE, POTENTIAL = range(3)


class Rules(NamedTuple):
    relative: bool
    food_reward: float
    death_reward: float
    shaping: int
    distance_scale: float
    potential_gamma: float
    time_limit: int  # 0 for none


@zoo.compiled(inline="always")
def board_size(grid: Grid) -> int:
    size = len(grid)
    while grid[0, size - 1] == OUTSIDE:
        size -= 1
    return size


@zoo.compiled(inline="always")
def time_to_free(game: Game, entered: int) -> int:
    """Return the moves until a cell is free: 1 at the tail, `length` at the head, <= 0 if free."""
    return int(entered - game.tick + game.length)


@zoo.compiled(inline="always")
def hunger_limit(size: int) -> int:
    return 2 * size * size


@zoo.compiled()
def random_below(game: Game, bound: int) -> int:
    """Return a uniform integer in [0, bound), from the board's own SplitMix64 generator."""
    game.random += np.uint64(0x9E3779B97F4A7C15)
    z = game.random
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return int(((z >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@zoo.compiled()
def place_food(game: Game, grid: Grid) -> None:
    size = board_size(grid)
    while True:
        game.food_row, game.food_col = random_below(game, size), random_below(game, size)
        if time_to_free(game, grid[game.food_row, game.food_col]) <= 0:
            return


@zoo.compiled()
def draw_size(game: Game, sizes: NDArray[np.int64]) -> int:
    """Draw in proportion to 1 / size**4. A win takes about size**4 steps, so all get as many."""
    while len(sizes) > 1:
        size = sizes[random_below(game, len(sizes))]
        if random_below(game, size**4) < sizes.min() ** 4:
            return int(size)
    return int(sizes[0])


@zoo.compiled()
def restart(
    games: NDArray[Any], grids: Grid, mask: NDArray[np.bool_], sizes: NDArray[np.int64]
) -> None:
    """Begin a new game on the chosen boards: head in the centre, facing right."""
    for i in range(len(games)):
        if not mask[i]:
            continue
        game, grid = games[i], grids[i]
        size = draw_size(game, sizes)
        game.row = game.col = size // 2
        game.heading, game.hunger = RIGHT, 0
        game.length = game.tick = START_LENGTH
        grid[:] = OUTSIDE
        grid[:size, :size] = 0
        for behind in range(START_LENGTH):
            grid[game.row, game.col - behind] = game.tick - behind
        place_food(game, grid)


@zoo.compiled(inline="always")
def turn(heading: int, action: int, relative: bool) -> int:
    if relative:
        return (heading + action - 1) & 3
    return heading if action == (heading + 2) & 3 else action


@zoo.compiled(inline="always")
def food_distance(game: Game, size: int) -> float:
    """Return the Manhattan distance to the food, as a fraction of the largest possible one."""
    return float(abs(game.row - game.food_row) + abs(game.col - game.food_col)) / (2 * size - 2)


@zoo.compiled(inline="always")
def move(game: Game, grid: Grid, action: int, rules: Rules) -> tuple[float, bool]:
    """Play one move on one board. Return the reward and whether the game is over."""
    size = board_size(grid)
    distance_before = food_distance(game, size)
    heading = turn(game.heading, action, rules.relative)
    row, col = game.row + ROW_STEP[heading], game.col + COL_STEP[heading]
    inside = 0 <= row < size and 0 <= col < size
    dead = not inside or time_to_free(game, grid[row, col]) > 1
    if not dead:
        game.row, game.col, game.heading = row, col, heading
        game.tick += 1
        game.hunger += 1
        grid[row, col] = game.tick

    reward = 0.0
    if rules.shaping == DISTANCE:
        reward -= rules.distance_scale * food_distance(game, size)
    if game.row == game.food_row and game.col == game.food_col:
        reward += rules.food_reward
        game.length += 1
        game.hunger = 0
        if game.length < size * size:
            place_food(game, grid)
    if dead or game.hunger >= hunger_limit(size):
        reward += rules.death_reward
        dead = True

    over = dead or game.length >= size * size
    if rules.shaping == POTENTIAL:
        distance_after = 0.0 if over else food_distance(game, size)
        reward += rules.distance_scale * (distance_before - rules.potential_gamma * distance_after)
    return reward, over


@zoo.compiled()
def step(
    games: NDArray[Any], grids: Grid, actions: NDArray[np.int64], rule_values: tuple[Any, ...]
) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_]]:
    """Play one move on every board. Return rewards, terminations and truncations, all [env].

    `rule_values` is `Rules` as a plain tuple, which numba accepts many times faster.
    """
    rules = Rules(*rule_values)
    rewards = np.empty(len(games))
    terminated = np.empty(len(games), np.bool_)
    truncated = np.empty(len(games), np.bool_)
    for i in range(len(games)):
        if not 0 <= actions[i] < (3 if rules.relative else 4):
            raise ValueError("the action is outside the action space")
    for i in range(len(games)):
        rewards[i], terminated[i] = move(games[i], grids[i], actions[i], rules)
        truncated[i] = not terminated[i] and 0 < rules.time_limit <= games[i].tick - START_LENGTH
    return rewards, terminated, truncated


def relative_action(heading: Any, direction: Any) -> Any:
    """Return the relative action that heads in `direction`, or straight on if that is backwards."""
    return np.array([1, 2, 1, 0])[(direction - heading) % 4]
