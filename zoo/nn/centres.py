"""Finds the entries of observations that vary little around a large value, and their centres.

float32 has 7 digits, so it merges 1.7e9 - 1 and 1.7e9 + 1. At 1e5 it keeps them apart, but running
statistics do not, and a network without those saturates. A shift loses nothing, so it is safe to
centre an entry that later turns out to vary widely.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from zoo.protocols.dataset import Dataset
from zoo.spaces import Grid, channels_last, is_convolved, leaves
from zoo.state import State

Array = NDArray[Any]

# An entry is centred if it is this large, and varies by less than SMALL_SPREAD of its size.
LARGE, LARGE_IF_NORMALIZED, SMALL_SPREAD = 2**8, 2**15, 1e-2
# So is any entry beyond 1 whose relative spread, over ENOUGH_ROWS, lies between these two. That is
# the last two digits of float32, and more than the rounding noise of float64.
ENOUGH_ROWS, TINY_SPREAD, NOISE = 256, 1e-5, 1e-13
MAX_SCALE = 1e8  # so that a variance stays finite if the entry varies widely later
CHUNK = 4096


class Centre(NamedTuple):
    """A leaf's values become (values - middle) * scale. Both have the shape of the leaf.

    The scale lifts a tiny spread above a normaliser's epsilon. It is 1 without a normaliser, as
    nothing would bring the entry back down if it went on to vary widely.
    """

    middle: Array
    scale: Array


Centres = dict[int, Centre]  # by the index of a leaf of the space


def widened(values: Array) -> Array:
    """Return a 64-bit copy. Integers stay integers, as float64 merges nanosecond timestamps."""
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)


class Extent:
    """The least and the greatest value of each entry, over the observations so far."""

    def __init__(self, space: Space[Any]) -> None:
        self.space, self.rows = space, 0
        self._leaves = {
            index: leaf
            for index, (leaf, _) in enumerate(leaves(space))
            if isinstance(leaf, spaces.Box) and np.dtype(leaf.dtype).itemsize >= 4
        }
        self._bounds: dict[int, Array] = {}  # [least or greatest, *shape]

    @classmethod
    def of(cls, data: Dataset) -> Self:
        """Return the extent of the observations that were acted on. A last one may be padding."""
        extent = cls(data.observation_space)
        for start in range(0, len(data), CHUNK):
            extent.add(data.observations, data.rows[start : start + CHUNK])
        return extent

    @property
    def is_complete(self) -> bool:
        return self.rows >= ENOUGH_ROWS or not self._leaves

    def add(self, observations: Any, rows: Array) -> None:
        """Take in these rows of a batch, which are indices."""
        self.rows += len(rows)
        for index, (_, values) in enumerate(leaves(self.space, observations)):
            if index in self._leaves and len(rows):
                seen = widened(values[rows])
                if index in self._bounds:
                    seen = np.concatenate([seen, self._bounds[index]])
                self._bounds[index] = np.stack([seen.min(0), seen.max(0)])

    def centres(self, is_normalized: bool) -> Centres:
        """Return the centres of the leaves that need one. Other entries have the middle 0."""
        centres = {}
        for index, (low, high) in self._bounds.items():
            leaf = self._leaves[index]
            if is_convolved(leaf) and not isinstance(leaf, Grid):  # a channel's pixels share one
                axes = (-3, -2) if channels_last(leaf.shape) else (-2, -1)
                low, high = low.min(axes, keepdims=True), high.max(axes, keepdims=True)
            size, spread = np.abs(low.astype(float)), high.astype(float) - low
            is_large = size >= (LARGE_IF_NORMALIZED if is_normalized else LARGE)
            needs_centre = is_large & (spread <= SMALL_SPREAD * size)
            if self.rows >= ENOUGH_ROWS:
                needs_centre |= (size > 1) & (NOISE * size < spread) & (spread < TINY_SPREAD * size)
            if needs_centre.any():
                middle = np.where(needs_centre, low + (spread / 2).astype(low.dtype), 0)
                is_scaled = needs_centre & (spread > NOISE * size) & is_normalized
                scale = np.where(is_scaled, 2 / np.clip(spread, 2 / MAX_SCALE, 2), 1)
                centres[index] = Centre(
                    *(np.broadcast_to(each, leaf.shape).copy() for each in (middle, scale))
                )
        return centres

    def state_dict(self) -> State:
        return {"rows": self.rows, "bounds": self._bounds}

    def load_state_dict(self, state: State) -> None:
        self.rows, self._bounds = state["rows"], dict(state["bounds"])


_extent: ContextVar[Extent | None] = ContextVar("extent", default=None)


@contextmanager
def centring_on(extent: Extent | None) -> Iterator[None]:
    """Centre each `Inputs` that is built in the block for the space of `extent`."""
    token = _extent.set(extent)
    try:
        yield
    finally:
        _extent.reset(token)


def initial_centres(space: Space[Any], is_normalized: bool) -> Centres:
    extent = _extent.get()
    return extent.centres(is_normalized) if extent and extent.space == space else {}
