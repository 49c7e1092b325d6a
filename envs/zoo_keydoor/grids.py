"""A batch of walkers under one set of settings. Both Gymnasium envs wrap it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

import zoo
from zoo_keydoor import rules
from zoo_keydoor.settings import KeyDoorSettings

Array = NDArray[Any]


class Grids:
    def __init__(self, count: int, settings: KeyDoorSettings) -> None:
        self.map, self.horizon = settings.layout()
        self.walkers, self._start = self.map.walkers(count), self.map.walkers(1)
        self._bits = self.map.items[self.map.items > 0]
        self._rewards = np.zeros(rules.TREASURE + 1)
        self._rewards[[rules.APPLE, rules.KEY]] = settings.apple_reward, settings.key_reward
        self._rewards[[rules.DOOR, rules.TREASURE]] = settings.door_reward, settings.treasure_reward

    def spaces(self) -> tuple[spaces.MultiDiscrete, spaces.Discrete[np.int64]]:
        sizes = [*self.map.cells.shape, *[2] * len(self._bits)]
        return spaces.MultiDiscrete(sizes), spaces.Discrete(len(rules.MOVES))

    def restart(self, mask: Array) -> None:
        self.walkers[mask] = self._start

    def step(self, actions: Any) -> tuple[Array, Array, Array]:
        """Return the rewards, which episodes ended and which reached a treasure, all [env]."""
        actions = np.ravel(actions)
        if (
            len(actions) != len(self.walkers)
            or actions.dtype.kind not in "iu"
            or not 0 <= actions.min() <= actions.max() < len(rules.MOVES)
        ):
            raise ValueError(f"expected an action from 0 to 3 for {len(self.walkers)} envs")
        found = rules.step(self.walkers, actions.astype(np.int64), self.map.cells, self.map.items)
        won = found == rules.TREASURE
        return self._rewards[found], won | (self.walkers["steps"] >= self.horizon), won

    def observe(self) -> Array:
        """Return [env, 2 + items]: row, column, and a taken flag for each item in reading order."""
        flags = self.walkers["taken"][:, None] & self._bits > 0
        return np.column_stack([self.walkers["row"], self.walkers["col"], flags])

    def snapshot(self) -> Array:
        return self.walkers.view(np.int64).reshape(len(self.walkers), -1).copy()

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> None:
        targets = np.arange(len(self.walkers)) if indices is None else np.asarray(indices, int)
        rows = np.array(snapshots, np.int64)
        fits = rows.shape == (len(targets), rules.WALKER.itemsize // 8)
        if not (fits and (rows >= 0).all() and (rows[:, :2] < self.map.cells.shape).all()):
            raise zoo.ZooError(f"That data holds no snapshots of {len(targets)} keydoor envs.")
        self.walkers[targets] = rows.view(rules.WALKER)[:, 0]
