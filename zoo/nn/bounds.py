"""Converts continuous actions between an env's bounds and a network's scale."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from zoo.spaces import has_parts, leaves, nested

HUGE = 1e30  # some envs write "unbounded" as the largest float


def _finite(space: spaces.Box) -> NDArray[np.bool_]:
    return np.asarray(np.abs(np.array([space.low, space.high], float)).max(0) < HUGE)


class Bounds:
    """Scales actions to flat vectors in -1..1. Axes without finite bounds are not scaled.

    The space is a Box, or a Dict or a Tuple of them, whose parts follow one another in the vector.
    """

    def __init__(self, space: Space[Any]) -> None:
        self._space: Any = space
        self._parts = [Bounds(leaf) for leaf, _ in leaves(space)] if has_parts(space) else []
        if self._parts:
            ends = accumulate((spaces.flatdim(leaf) for leaf, _ in leaves(space)), initial=0)
            self._columns = [slice(*pair) for pair in pairwise(ends)]
            return
        box: Any = space
        finite = _finite(box)
        low, high = np.where(finite, box.low, -1.0), np.where(finite, box.high, 1.0)
        self._centre, self._half_range = low / 2 + high / 2, high / 2 - low / 2

    def _by_part(self, convert: Callable[["Bounds", Any], Any], scaled: Any) -> Any:
        pairs = zip(self._parts, self._columns, strict=True)
        return nested(self._space, (convert(part, scaled[:, columns]) for part, columns in pairs))

    def for_env(self, scaled: NDArray[Any]) -> Any:
        """Turn (batch, size) scaled actions into (batch, *shape) actions within the bounds."""
        if self._parts:
            return self._by_part(Bounds.for_env, scaled)
        space = self._space
        actions = self._centre + self._half_range * scaled.reshape(len(scaled), *space.shape)
        if np.dtype(space.dtype).kind != "f":
            actions = actions.round()
        return np.asarray(np.minimum(np.maximum(actions, space.low), space.high), space.dtype)

    def for_env_in_torch(self, scaled: Tensor) -> Any:
        """Do what `for_env` does to a tensor. The result holds floats, whatever the space does."""
        if self._parts:
            return self._by_part(Bounds.for_env_in_torch, scaled)
        space = self._space
        centre, half_range = torch.tensor(self._centre), torch.tensor(self._half_range)
        actions = centre + half_range * scaled.reshape(-1, *space.shape)
        if np.dtype(space.dtype).kind != "f":
            actions = actions.round()
        low, high = (torch.tensor(bound, dtype=actions.dtype) for bound in (space.low, space.high))
        return actions.maximum(low).minimum(high)

    def from_env(self, actions: Any) -> NDArray[Any]:
        """Turn (batch, *shape) actions into (batch, size) scaled actions."""
        if self._parts:
            pairs = zip(self._parts, leaves(self._space, actions), strict=True)
            return np.concatenate([part.from_env(each) for part, (_, each) in pairs], 1)
        scaled = (actions - self._centre) / np.where(self._half_range, self._half_range, 1)
        return np.reshape(scaled, (len(actions), -1))

    @staticmethod
    def objection(space: Space[Any], takes_parts: bool = False) -> str | None:
        """Return why an actor that ends in tanh cannot cover this space, or None."""
        boxes = [leaf for leaf, _ in leaves(space)] if takes_parts else [space]
        if boxes and all(map(_is_bounded, boxes)):
            return None
        or_parts = ", or a Dict or a Tuple of those" if takes_parts else ""
        return f"it needs continuous actions: a Box of floats with finite bounds{or_parts}"


def _is_bounded(space: Space[Any]) -> bool:
    is_float = "float" in str(space.dtype)
    return isinstance(space, spaces.Box) and is_float and bool(_finite(space).all())
