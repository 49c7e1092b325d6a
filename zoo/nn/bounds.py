"""Converts continuous actions between an env's bounds and a network's scale."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

HUGE = 1e30  # some envs write "unbounded" as the largest float


def _finite(space: spaces.Box) -> NDArray[np.bool_]:
    return np.asarray(np.abs(np.array([space.low, space.high], float)).max(0) < HUGE)


class Bounds:
    """Scales actions to flat vectors in -1..1. Axes without finite bounds are not scaled."""

    def __init__(self, space: spaces.Box) -> None:
        self._space = space
        finite = _finite(space)
        low, high = np.where(finite, space.low, -1.0), np.where(finite, space.high, 1.0)
        self._centre, self._half_range = low / 2 + high / 2, high / 2 - low / 2

    def for_env(self, scaled: NDArray[Any]) -> NDArray[Any]:
        """Turn (batch, size) scaled actions into (batch, *shape) actions within the bounds."""
        space = self._space
        actions = self._centre + self._half_range * scaled.reshape(len(scaled), *space.shape)
        if np.dtype(space.dtype).kind != "f":
            actions = actions.round()
        return np.asarray(np.minimum(np.maximum(actions, space.low), space.high), space.dtype)

    def for_env_in_torch(self, scaled: Tensor) -> Tensor:
        """Do what `for_env` does to a tensor. The result holds floats, whatever the space does."""
        space = self._space
        centre, half_range = torch.tensor(self._centre), torch.tensor(self._half_range)
        actions = centre + half_range * scaled.reshape(-1, *space.shape)
        if np.dtype(space.dtype).kind != "f":
            actions = actions.round()
        low, high = (torch.tensor(bound, dtype=actions.dtype) for bound in (space.low, space.high))
        return actions.maximum(low).minimum(high)

    def from_env(self, actions: NDArray[Any]) -> NDArray[Any]:
        """Turn (batch, *shape) actions into (batch, size) scaled actions."""
        scaled = (actions - self._centre) / np.where(self._half_range, self._half_range, 1)
        return np.reshape(scaled, (len(actions), -1))

    @staticmethod
    def objection(space: Space[Any]) -> str | None:
        """Return why an actor that ends in tanh cannot cover this space, or None."""
        if isinstance(space, spaces.Box) and "float" in str(space.dtype) and _finite(space).all():
            return None
        return "it needs continuous actions: a Box of floats with finite bounds"
