"""A batch of boards under one set of settings. Both Gymnasium envs wrap it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

import zoo
from zoo_snake import observations, rules
from zoo_snake.settings import SnakeSettings

SHAPINGS = {"none": rules.NO_SHAPING, "-dist": rules.DISTANCE, "potential": rules.POTENTIAL}


class Boards:
    def __init__(self, count: int, settings: SnakeSettings) -> None:
        self.settings, self.relative = settings, settings.actions == "relative"
        self.games = np.zeros(count, rules.GAME)
        self._sizes = np.array(settings.sizes, np.int64)
        self.grids = np.zeros((count, self._sizes.max(), self._sizes.max()), np.int32)
        self._rules = tuple(
            rules.Rules(
                self.relative,
                settings.food_reward,
                settings.death_reward,
                SHAPINGS[settings.move_reward],
                settings.distance_scale,
                settings.potential_gamma,
                settings.time_limit,
            )
        )
        self.games["random"] = np.random.default_rng().integers(2**63, size=count)
        self.restart(np.ones(count, bool))

    def spaces(self) -> tuple[spaces.Box, spaces.Discrete[np.int64]]:
        sample = self.observe([0])[0]
        low, high = (0, 255) if sample.dtype == np.uint8 else (-1, 1)
        actions = spaces.Discrete(len(self.action_names()))
        return spaces.Box(low, high, sample.shape, sample.dtype), actions

    def action_names(self) -> tuple[str, ...]:
        return ("left", "straight", "right") if self.relative else ("up", "right", "down", "left")

    def seed(self, index: int, seed: int) -> None:
        self.games["random"][index] = np.random.default_rng(seed).integers(2**63)

    def restart(self, mask: NDArray[np.bool_]) -> None:
        rules.restart(self.games, self.grids, mask, self._sizes)

    def step(
        self, actions: Any
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_]]:
        actions = np.asarray(actions)
        if actions.size != len(self.games) or actions.dtype.kind not in "iu":
            raise ValueError(f"expected an integer action for each of {len(self.games)} boards")
        return rules.step(self.games, self.grids, actions.astype(np.int64).ravel(), self._rules)

    def observe(self, indices: Sequence[int] | NDArray[np.intp] | None = None) -> NDArray[Any]:
        games, grids = self.games, self.grids
        if indices is not None:
            games, grids = games.take(indices), grids.take(indices, axis=0)
        if self.settings.observation == "view":
            # Absolute actions would mean nothing in a view that hides the heading.
            return observations.view(games, grids, self.settings.radius, self.relative)
        if self.settings.observation == "board":
            return observations.board(games, grids)
        return observations.pixels(games, grids)

    def results(self) -> tuple[NDArray[np.int64], NDArray[np.bool_], NDArray[np.int64]]:
        """Return each board's snake length, whether it is won, and the steps played on it."""
        length = self.games["length"].astype(np.int64)
        steps = self.games["tick"].astype(np.int64) - rules.START_LENGTH
        return length, length >= sizes_of(self.grids) ** 2, steps

    def snapshot(self) -> NDArray[np.uint8]:
        return pack(self.games, self.grids)

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> None:
        games, grids = unpack(snapshots, self.settings.sizes)
        targets = np.arange(len(self.games)) if indices is None else np.asarray(indices, int)
        if len(targets) != len(games):
            raise zoo.ZooError(f"{len(games)} snapshots cannot restore {len(targets)} boards.")
        self.games[targets], self.grids[targets] = games, grids


def sizes_of(grids: rules.Grid) -> NDArray[np.intp]:
    return np.asarray(np.count_nonzero(grids[:, 0] != rules.OUTSIDE, axis=1))


def board_in(grid: rules.Grid) -> rules.Grid:
    """Return a view of the grid's part that its game is played on."""
    size = rules.board_size(grid)
    return grid[:size, :size]


def pack(games: NDArray[Any], grids: rules.Grid) -> NDArray[np.uint8]:
    """Return a row of bytes for each board."""
    parts = (np.ascontiguousarray(part).view(np.uint8) for part in (games, grids))
    return np.concatenate([part.reshape(len(games), -1) for part in parts], axis=1)


def unpack(snapshots: Any, sizes: Sequence[int]) -> tuple[NDArray[Any], rules.Grid]:
    """Invert `pack`, and validate the result, because the kernel checks no index."""
    rows, split, side = np.asarray(snapshots, np.uint8), rules.GAME.itemsize, max(sizes)
    if rows.ndim == 2 and rows.shape[1] == split + 4 * side**2:
        games = rows[:, :split].copy().view(rules.GAME)[:, 0]
        grids = rows[:, split:].copy().view(np.int32).reshape(-1, side, side)
        cells = np.stack([games[name] for name in ("row", "col", "food_row", "food_col")])
        body = grids > (games["tick"] - games["length"])[:, None, None]
        own_sizes = sizes_of(grids)
        outside = np.indices((side, side)).max(axis=0) >= own_sizes[:, None, None]
        if (
            np.isin(own_sizes, sizes).all()
            and np.array_equal(grids == rules.OUTSIDE, outside)
            and ((cells >= 0) & (cells < own_sizes)).all()
            and np.isin(games["heading"], range(4)).all()
            and (games["length"] >= rules.START_LENGTH).all()
            and (games["tick"] >= games["length"]).all()
            and (body.sum(axis=(1, 2)) == games["length"]).all()
        ):
            return games, grids
    shapes = " or ".join(f"{size}x{size}" for size in sizes)
    raise zoo.ZooError(f"The data is not a snapshot of a {shapes} snake board.")
