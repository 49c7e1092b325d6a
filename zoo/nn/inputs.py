"""Turns observations of any supported space into the tensors that networks take."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.errors import ZooError
from zoo.nn.centres import Centre, Extent, initial_centres, widened
from zoo.nn.moments import EPSILON, LimitedMoments, RunningMoments
from zoo.nn.parts import VECTOR, Part, Shapes
from zoo.nn.shrinking import shrink, shrink_factor, shrunk_sides
from zoo.protocols.dataset import Dataset
from zoo.recording import recorded
from zoo.spaces import channels_last, height_width, is_convolved, leaves

# The normalisers subsample a larger batch to about this many rows, since more only cost time.
VECTOR_SAMPLE, IMAGE_SAMPLE = 512, 64
PIXEL_EPSILON = 1e-3  # added to a variance, which is 0 until its pixel changes


class Inputs(nn.Module):
    """Sorts an observation into parts: one flat "vector", and "grid0" and so on for convolutions.

    `tensors` returns the parts in their storage form, with images still as bytes. Calling the
    module turns them into floats: (batch, width) and (batch, channels, height, width). Discrete
    values become one-hot, and tables join the vector.

    Entries that vary little around a large value, such as timestamps, have a centre. It is
    subtracted before the cast to float32, and the state dict holds it.
    """

    def __init__(
        self,
        space: Space[Any],
        normalize: bool = False,
        per_pixel: bool = False,
        epsilon: float = EPSILON,
        limit: float | None = None,
        image_size: int = 0,
    ) -> None:
        """Standardise each vector entry and each grid channel if `normalize` is true.

        With `per_pixel`, standardise each pixel of a grid instead of each channel. `epsilon` is
        added to the variance of the vector's entries, and `limit` is that of `LimitedMoments`.
        With an `image_size`, larger images are scaled down to about that side before any storing.
        """
        super().__init__()
        self.space = space
        self.centres = initial_centres(space, normalize)
        self._is_float_vector = len(space.shape or ()) == 1 and np.dtype(space.dtype).kind == "f"
        grids = [leaf.shape or () for leaf, _ in leaves(space) if is_convolved(leaf)]
        self._grids = {f"grid{index}": shape for index, shape in enumerate(grids)}
        self._image_size, self.shapes = image_size, Shapes()
        for name, shape in self._grids.items():
            channels = math.prod(shape) // math.prod(height_width(shape))
            self.shapes[name] = channels, *shrunk_sides(shape, shrink_factor(shape, image_size))
        self.shapes.space = space
        width = sum(spaces.flatdim(leaf) for leaf, _ in leaves(space) if not is_convolved(leaf))
        if width:
            self.shapes[VECTOR] = (width,)
        self.moments = RunningMoments(width, epsilon=epsilon) if normalize and width else None
        if self.moments and limit:
            self.moments = LimitedMoments(width, limit=limit, epsilon=epsilon)
        self.pixels, self.channels = nn.ModuleDict(), nn.ModuleDict()
        for name in self._grids:
            if per_pixel:
                self.pixels[name] = RunningMoments(*self.shapes[name])
            elif normalize:
                self.channels[name] = RunningMoments(self.shapes[name][0])

    @property
    def normalizes(self) -> bool:
        return any(self._modules.values())  # `Module.__getattr__` is slow, and this is in each step

    def centre_on(self, data: Dataset) -> None:
        """Take the centres from a dataset, before any use. In a run, zoo has done that already."""
        self.centres = Extent.of(data).centres(bool(self.moments or self.channels))

    def revise_centres(self, extent: Extent, observations: Any) -> None:
        """Fit the vector's centres to an extent that is now complete. `observations` is any batch.

        An entry keeps its first centre if it still needs one, or if a normaliser makes it harmless.
        """
        found = extent.centres(is_normalized=bool(self.moments))
        if not (found or self.centres) or VECTOR not in self.shapes:
            return
        before = self.arrays(observations)[VECTOR][0].copy()
        for index, (leaf, _) in enumerate(leaves(self.space)):
            old, new = self.centres.get(index), found.get(index)
            if is_convolved(leaf):
                continue
            if old and new:
                is_kept = (old.middle != 0) & ((new.middle != 0) | bool(self.moments))
                pairs = zip(old, new, strict=True)
                self.centres[index] = Centre(*(np.where(is_kept, *pair) for pair in pairs))
            elif new:
                self.centres[index] = new
            elif old and not self.moments:
                del self.centres[index]
        if self.moments:
            self.moments.forget(np.flatnonzero(self.arrays(observations)[VECTOR][0] != before))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for index, centre in self.centres.items():
            destination[f"{prefix}centre{index}"] = torch.tensor(centre.middle)
            destination[f"{prefix}scale{index}"] = torch.tensor(centre.scale)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        self.centres = {}
        for index, (leaf, _) in enumerate(leaves(self.space)):
            keys = f"{prefix}centre{index}", f"{prefix}scale{index}"
            if keys[0] in state_dict:
                stored = (state_dict.pop(key).reshape(leaf.shape).numpy(force=True) for key in keys)
                self.centres[index] = Centre(*map(widened, stored))
        # A format-1 network learned on raw grids, so it has no channel normalisers.
        if not any(key.startswith(f"{prefix}channels.") for key in state_dict):
            self.channels.clear()
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def tensors(self, observations: Any, device: torch.device | str = "cpu") -> dict[str, Tensor]:
        """Split a batch of observations into its parts, which may share its memory."""
        parts = self.arrays(observations)
        return {name: torch.from_numpy(part).to(device) for name, part in parts.items()}

    def arrays(self, observations: Any) -> dict[str, NDArray[Any]]:
        """Return what `tensors` does, as arrays."""
        if self._is_float_vector and not self.centres:
            return {VECTOR: np.ascontiguousarray(observations, np.float32)}
        return self._parts(observations, in_torch=False)

    def split(self, observations: Any) -> dict[str, Tensor]:
        """Return what `tensors` does, for observations that are tensors already."""
        return self._parts(observations, in_torch=True)

    def _parts(self, observations: Any, in_torch: bool) -> dict[str, Any]:
        parts: dict[str, Any] = {}
        columns = []
        for index, (leaf, value) in enumerate(leaves(self.space, observations)):
            stored = self._stored(index, leaf, value, in_torch)
            if is_convolved(leaf):
                parts[f"grid{len(parts)}"] = stored
            else:
                columns.append(stored)
        if columns:
            join: Any = torch.cat if in_torch else np.concatenate
            parts[VECTOR] = join(columns, 1) if len(columns) > 1 else columns[0]
        return parts

    def _stored(self, index: int, leaf: Space[Any], value: Any, in_torch: bool) -> Any:
        if centre := self.centres.get(index):
            middle, scale = (
                (torch.tensor(each[None], device=value.device) for each in centre)
                if in_torch
                else centre
            )
            value = (value - middle) * scale
        if not is_convolved(leaf):
            return _flat(leaf, value if in_torch else np.asarray(value))
        if in_torch:
            grid = value if leaf.dtype == np.uint8 else value.float()
        else:
            grid = np.ascontiguousarray(value, np.uint8 if leaf.dtype == np.uint8 else np.float32)
        shape = leaf.shape or ()
        if (factor := shrink_factor(shape, self._image_size)) == 1:
            return grid
        small = shrink(grid if in_torch else torch.from_numpy(grid), shape, factor)
        return small if in_torch else small.numpy()

    def stored_part(self, name: str, values: NDArray[Any]) -> tuple[str, slice, NDArray[Any]]:
        """Return the key in `arrays` and the columns of one named part, and these values for it."""
        index, leaf, part = self._named[name]
        return part.source, part.columns, self._stored(index, leaf, values, in_torch=False)

    @cached_property
    def _named(self) -> dict[str, tuple[int, Space[Any], Part]]:
        pairs = zip(self.shapes.parts().items(), leaves(self.space), strict=True)
        return {name: (index, leaf, part) for index, ((name, part), (leaf, _)) in enumerate(pairs)}

    @recorded
    def observe(self, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return these observations ready for a network, after an `update` with them."""
        self.update(parts)
        ready: dict[str, Tensor] = self(parts)
        return ready

    def update(self, parts: Mapping[str, Tensor]) -> None:
        """Add these observations to the normaliser's statistics, if there is one."""
        if self.moments:
            rows = parts[VECTOR]
            stride = rows.shape[0] // VECTOR_SAMPLE + 1
            self.moments.update(rows[::stride] if stride > 1 else rows)
        if not self._grids:
            return
        for name, moments in _items(self.pixels):
            moments.update(self._sample(name, parts[name]))
        for name, moments in _items(self.channels):
            moments.update(self._sample(name, parts[name]).movedim(1, -1).flatten(0, 2))

    def _sample(self, name: str, rows: Tensor) -> Tensor:
        return self._grid(name, rows[:: len(rows) // IMAGE_SAMPLE + 1])

    def _grid(self, name: str, stored: Tensor) -> Tensor:
        grid = stored.movedim(-1, -3) if channels_last(self._grids[name]) else stored
        grid = grid.reshape(-1, *self.shapes[name])
        is_exported = torch.compiler.is_compiling()
        if not (is_exported or grid.is_contiguous(memory_format=torch.channels_last)):
            grid = torch.stack(grid.unbind(1), 3).movedim(3, 1)  # twice as fast as a copy
        return grid / 255 if grid.dtype == torch.uint8 else grid

    def forward(self, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        ready = self._ready_grids(parts) if self._grids else {}
        if VECTOR in self.shapes:
            ready[VECTOR] = self.moments(parts[VECTOR]) if self.moments else parts[VECTOR]
        return ready

    def _ready_grids(self, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        ready = {name: self._grid(name, parts[name]) for name in self._grids}
        for name, moments in _items(self.pixels):
            scale = (moments.variance + PIXEL_EPSILON).rsqrt_()
            shift = _channels_last(-moments.mean * scale)
            ready[name] = torch.addcmul(shift, ready[name], _channels_last(scale))
        for name, moments in _items(self.channels):
            ready[name] = moments(ready[name].movedim(1, -1)).movedim(-1, 1)
        return ready


def _items(modules: nn.ModuleDict) -> Iterable[tuple[str, RunningMoments]]:
    return cast(Iterable[tuple[str, RunningMoments]], modules.items())


def _channels_last(grid: Tensor) -> Tensor:
    """Return (C, H, W) as (1, C, H, W) in a batch's memory layout, for faster arithmetic."""
    return grid[None].contiguous(memory_format=torch.channels_last)


def _flat(space: Space[Any], values: Any) -> Any:
    """Return a batch, which is an array or a tensor, as floats of the shape (batch, width)."""
    is_array = isinstance(values, np.ndarray)
    values = values.reshape((len(values), -1) if is_array else (-1, math.prod(space.shape or ())))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        if not is_array:  # an export cannot check the range, so it compares with every option
            entries = np.repeat(np.arange(len(sizes)), sizes.astype(np.int64))
            options = np.concatenate([np.arange(size) for size in sizes.tolist()])
            options += np.ravel(space.start).astype(np.int64)[entries]
            return (values.long()[:, entries.tolist()] == torch.tensor(options.tolist())).float()
        indices = values.astype(np.int64) - np.ravel(space.start).astype(np.int64)
        if np.count_nonzero((indices < 0) | (indices >= sizes)):
            raise ZooError(f"An observation lies outside its space, {space}. Widen that space.")
        ends = sizes.cumsum(dtype=np.int64)
        one_hot = np.zeros((len(values), ends[-1]), np.float32)
        one_hot[np.arange(len(values))[:, None], indices + (ends - sizes).astype(np.int64)] = 1
        return one_hot
    floats = np.ascontiguousarray(values, np.float32) if is_array else values.float()
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
    return floats / 255 if is_bytes else floats
