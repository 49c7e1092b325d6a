"""The moves of a batch of walkers on one map. Nothing here is random."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import zoo

FLOOR, WALL, APPLE, KEY, DOOR, TREASURE = range(6)
MOVES = ("up", "right", "down", "left")
ROW_STEP, COL_STEP = (-1, 0, 1, 0), (0, 1, 0, -1)
# `taken` has a bit for each item, and `keys` counts those that are held and not yet used.
WALKER = np.dtype([(name, np.int64) for name in ("row", "col", "taken", "keys", "steps")])

Walkers = NDArray[Any]


class Map(NamedTuple):
    cells: NDArray[np.int64]
    items: NDArray[np.int64]  # each cell's item as a bit of `taken`, or 0
    start: tuple[int, int]

    def walkers(self, count: int) -> Walkers:
        return np.array([(*self.start, 0, 0, 0)] * count, WALKER)


@zoo.compiled()
def step(
    walkers: Walkers, actions: NDArray[np.int64], cells: NDArray[np.int64], items: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Move each walker, and return what it took or opened, or else FLOOR, as [walker]."""
    found = np.full(len(walkers), FLOOR)
    for i in range(len(walkers)):
        walker = walkers[i]
        walker.steps += 1
        row, col = walker.row + ROW_STEP[actions[i]], walker.col + COL_STEP[actions[i]]
        if not (0 <= row < cells.shape[0] and 0 <= col < cells.shape[1]):
            continue
        cell = FLOOR if walker.taken & items[row, col] else cells[row, col]
        if cell == WALL or (cell == DOOR and not walker.keys):
            continue
        walker.row, walker.col, found[i] = row, col, cell
        walker.taken |= items[row, col]
        walker.keys += int(cell == KEY) - int(cell == DOOR)
    return found


def fewest_steps(map_: Map) -> int | None:
    """Return the length of the shortest path to a treasure, by breadth-first search, or None."""
    items = np.where(map_.cells == APPLE, 0, map_.items)  # apples open nothing
    frontier = map_.walkers(1)
    visited: set[object] = set()
    while len(frontier):
        moved = frontier.repeat(len(MOVES))
        if TREASURE in step(moved, np.arange(len(moved)) % len(MOVES), map_.cells, items):
            return int(moved["steps"][0])
        states = {state: i for i, state in enumerate(moved[["row", "col", "taken"]].tolist())}
        frontier = moved[[i for state, i in states.items() if state not in visited]]
        visited.update(states)
    return None
