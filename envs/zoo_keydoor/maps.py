"""Maps as text: the built-in ones, and the checks on a user's."""

from functools import cache

import numpy as np

from zoo_keydoor.rules import APPLE, DOOR, FLOOR, KEY, TREASURE, WALL, Map, fewest_steps

SYMBOLS = {".": FLOOR, "S": FLOOR, "#": WALL, "A": APPLE, "K": KEY, "D": DOOR, "T": TREASURE}
OPTIONAL_APPLE = "a"
MAX_SIDE, MAX_ITEMS, MAX_LOCKS = 40, 32, 8  # each key or door doubles the search's cost
HORIZON = 50

# Each map comes with its horizon. The first is that of Oh et al. (2018).
BUILT_IN = {
    "classic": (
        HORIZON,
        """
        #############
        #.....#T....#
        #...a.#.....#
        #.....#.....#
        #.a...#.....#
        #.....#.....#
        ##.########D#
        #.....#.....#
        #.S...#.....#
        #...........#
        #.....#.....#
        #.....#....K#
        #############
        """,
    ),
    "vault": (
        70,
        """
        #############
        #T....#K....#
        #.....#.....#
        #.....#..a..#
        #.....#.....#
        #.....#.....#
        #####D#####D#
        #.....#.....#
        #.S...#.....#
        #...........#
        #..a..#.....#
        #.....#....K#
        #############
        """,
    ),
    "halls": (
        80,
        """
        ###################
        #T....#.....#.....#
        #.....#.....#.....#
        #.................#
        #.....#.....#..a..#
        #.....#.....#.....#
        ###############D###
        #.....#.....#.....#
        #.S...#.....#.....#
        #.................#
        #.....#.....#.....#
        #.a...#.....#....K#
        ###################
        """,
    ),
}


def tidy(text: str) -> str:
    """Remove the indentation, blank lines and line endings that an editor may add."""
    return "\n".join(line.strip() for line in text.splitlines() if line.strip()) + "\n"


@cache
def parse(text: str, apples: bool) -> tuple[Map, int]:
    """Return the map and the fewest steps to a treasure. Raise `ValueError` if it is invalid."""
    rows, symbols = tidy(text).splitlines(), SYMBOLS | {OPTIONAL_APPLE: APPLE if apples else FLOOR}
    for number, row in enumerate(map(str.strip, text.splitlines()), 1):
        if unknown := next((symbol for symbol in row if symbol not in symbols), None):
            known = " ".join(symbols)
            raise ValueError(f"row {number} of the map has {unknown!r}. Use only {known}")
        if row and len(row) != len(rows[0]):
            raise ValueError(f"row {number} has {len(row)} cells, and the first {len(rows[0])}")
    starts = [(i, j) for i, row in enumerate(rows) for j, symbol in enumerate(row) if symbol == "S"]
    if len(starts) != 1:
        raise ValueError(f"a map needs one start, S, and this has {len(starts)}")
    cells = np.array([[symbols[symbol] for symbol in row] for row in rows], np.int64)
    for what, count, limit in (
        ("cells along a side", max(cells.shape), MAX_SIDE),
        ("items", (cells >= APPLE).sum(), MAX_ITEMS),
        ("keys and doors", np.isin(cells, (KEY, DOOR)).sum(), MAX_LOCKS),
    ):
        if count > limit:
            raise ValueError(f"a map has at most {limit} {what}, and this has {count}")
    items = np.zeros_like(cells)
    items[cells >= APPLE] = 1 << np.arange((cells >= APPLE).sum())
    map_ = Map(cells, items, starts[0])
    if (steps := fewest_steps(map_)) is None:
        raise ValueError("no path leads from the start to a treasure, T. Each door needs a key")
    return map_, steps
