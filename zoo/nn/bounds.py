"""Continuous actions on the scale on which networks give them."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

HUGE = 1e30  # some envs write "unbounded" as the largest float


def _finite(space: spaces.Box) -> NDArray[np.bool_]:
    return np.asarray(np.abs(np.array([space.low, space.high], float)).max(0) < HUGE)


class Bounds:
    """A choice is a flat action on a scale where the bounds are -1 and 1, if those are finite."""

    def __init__(self, space: spaces.Box) -> None:
        self._space = space
        finite = _finite(space)
        low, high = np.where(finite, space.low, -1.0), np.where(finite, space.high, 1.0)
        self._centre, self._reach = low / 2 + high / 2, high / 2 - low / 2

    def for_env(self, choices: NDArray[Any]) -> NDArray[Any]:
        space = self._space
        actions = self._centre + self._reach * choices.reshape(len(choices), *space.shape)
        if np.dtype(space.dtype).kind != "f":
            actions = actions.round()
        return np.asarray(actions.clip(space.low, space.high), space.dtype)

    def from_env(self, actions: NDArray[Any]) -> NDArray[Any]:
        choices = (actions - self._centre) / np.where(self._reach, self._reach, 1)
        return np.reshape(choices, (len(actions), -1))

    @staticmethod
    def objection(space: Space[Any]) -> str | None:
        """Why an actor that ends in tanh cannot reach all of this space, if so."""
        if isinstance(space, spaces.Box) and "float" in str(space.dtype) and _finite(space).all():
            return None
        return "it needs continuous actions: a Box of floats with finite bounds"
