"""Baselines that need no training. They read the `board` observation."""

from abc import abstractmethod
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

import zoo
from zoo_snake.observations import FOOD
from zoo_snake.rules import COL_STEP, DOWN, LEFT, RIGHT, ROW_STEP, UP, relative_action

Array = NDArray[Any]
STEPS = np.transpose([ROW_STEP, COL_STEP])


def _cell_of_largest(boards: Array) -> Array:
    return np.stack(np.divmod(boards.reshape(len(boards), -1).argmax(1), boards.shape[1]), axis=1)


class ScriptedPolicy(zoo.Policy):
    env_settings = MappingProxyType({"observation": "board"})

    def act(self, observations: Array, deterministic: bool) -> Array:
        heads = _cell_of_largest(observations)
        # The cell next to the head in each direction. A wall counts as more than any body cell.
        walled = np.pad(observations, ((0, 0), (1, 1), (1, 1)), constant_values=2)
        cells = heads[:, None] + STEPS + 1
        around = walled[np.arange(len(heads))[:, None], cells[..., 0], cells[..., 1]]
        directions = self.directions(observations, heads, around)
        if self.action_space == spaces.Discrete(4):
            return directions
        necks = np.where(around < 1, around, 0).argmax(1)
        return np.asarray(relative_action(necks + 2, directions))

    @abstractmethod
    def directions(self, boards: Array, heads: Array, around: Array) -> Array:
        """Return an absolute direction for each env. `heads` is [env, 2], `around` [env, 4]."""


class Greedy(ScriptedPolicy):
    """Heads for the food, unless that step would crash."""

    def directions(self, boards: Array, heads: Array, around: Array) -> Array:
        foods = _cell_of_largest(boards == FOOD)
        distances = np.abs(heads[:, None] + STEPS - foods[:, None]).sum(2)
        tails = np.where(boards > 0, boards, 1).min((1, 2))
        return np.asarray(np.where(around > tails[:, None], np.inf, distances).argmin(1))


class Cycle(ScriptedPolicy):
    """Follows a closed path through every cell, and so always wins, slowly."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__(observation_space, action_space)
        size = (observation_space.shape or ())[0]
        if size % 2:
            raise zoo.ZooError(
                f"No cycle covers a {size}x{size} board. Use an even env.size, or 'greedy'."
            )
        # Sweep to and fro down the board, and come back up the first column.
        path = np.empty((size, size), int)
        path[0::2], path[1::2] = RIGHT, LEFT
        path[0::2, -1] = path[1:-1:2, 1] = DOWN
        path[1:, 0] = UP
        if size // 2 % 2:  # the snake starts in that row facing right, so sweep upwards instead
            path = np.array([DOWN, RIGHT, UP, LEFT])[path[::-1]]
        self._path = path

    def directions(self, boards: Array, heads: Array, around: Array) -> Array:
        return np.asarray(self._path[heads[:, 0], heads[:, 1]])
