"""From observations of any supported space to the tensors that networks take."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.errors import ZooError
from zoo.spaces import channels_last, height_width, is_convolved, leaves

VECTOR = "vector"
SAMPLE = 512  # rows of a larger batch that the normaliser looks at: more only cost time
PICTURE_SAMPLE = 64
STILL_PIXEL = 1e-3  # added to the variance, which is 0 wherever nothing has moved yet


class RunningMoments(nn.Module):
    """The mean and variance of all rows so far, merged batch by batch (Chan et al., 1979)."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def update(self, rows: Tensor) -> None:
        self.count += len(rows)
        share, mean = len(rows) / self.count, rows.mean(0)
        shift, variance = mean - self.mean, (rows - mean).square().mean(0)
        self.variance.lerp_(variance, share).add_(share * (1 - share) * shift.square())
        self.mean.add_(share * shift)

    def forward(self, rows: Tensor) -> Tensor:
        """Standard scores, clipped to 10 either way."""
        return (rows - self.mean).mul_((self.variance + 1e-8).rsqrt_()).clamp_(-10, 10)


class Inputs(nn.Module):
    """Sorts an observation into parts: one flat "vector", and "grid0" and so on for convolutions.

    `tensors` gives the parts as they are best stored, with pictures still as bytes. Calling the
    module turns those into floats, with channels first. Discrete values become one-hot, and
    tables join the vector.
    """

    def __init__(self, space: Space[Any], normalize: bool = False, pictures: bool = False) -> None:
        """With `normalize` it standardises each entry of the vector and each channel of a grid.

        With `pictures` it standardises each pixel of a grid instead.
        """
        super().__init__()
        self.space = space
        grids = [leaf.shape or () for leaf, _ in leaves(space) if is_convolved(leaf)]
        self._grids = {f"grid{index}": shape for index, shape in enumerate(grids)}
        self.shapes: dict[str, tuple[int, ...]] = {
            name: (math.prod(shape) // math.prod(height_width(shape)), *height_width(shape))
            for name, shape in self._grids.items()
        }
        if width := sum(
            spaces.flatdim(leaf) for leaf, _ in leaves(space) if not is_convolved(leaf)
        ):
            self.shapes[VECTOR] = (width,)
        self.moments = RunningMoments(width) if normalize and width else None
        chosen = self._grids if pictures else ()
        self.pixels = nn.ModuleDict({name: RunningMoments(*self.shapes[name]) for name in chosen})
        chosen = self._grids if normalize and not pictures else ()
        self.channels = nn.ModuleDict({n: RunningMoments(self.shapes[n][0]) for n in chosen})

    @property
    def normalizes(self) -> bool:
        return bool(self.moments or self.pixels or self.channels)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        """A network from format 1 learned on grids as they were, and has to keep getting those."""
        if not any(key.startswith(f"{prefix}channels.") for key in state_dict):
            self.channels.clear()
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def tensors(self, observations: Any, device: torch.device | str = "cpu") -> dict[str, Tensor]:
        """The parts of a batch of observations. They may share its memory."""
        parts: dict[str, NDArray[Any]] = {}
        columns = []
        for leaf, value in leaves(self.space, observations):
            if is_convolved(leaf):
                stored = np.uint8 if leaf.dtype == np.uint8 else np.float32
                parts[f"grid{len(parts)}"] = np.ascontiguousarray(value, stored)
            else:
                columns.append(_flat(leaf, np.asarray(value)))
        if columns:
            parts[VECTOR] = np.hstack(columns) if len(columns) > 1 else columns[0]
        return {name: torch.from_numpy(part).to(device) for name, part in parts.items()}

    def update(self, parts: Mapping[str, Tensor]) -> None:
        """Add these observations to the normaliser's statistics, if there is one."""
        if self.moments:
            rows = parts[VECTOR]
            self.moments.update(rows[:: len(rows) // SAMPLE + 1])
        for name, moments in _items(self.pixels):
            moments.update(self._sample(name, parts[name]))
        for name, moments in _items(self.channels):
            moments.update(self._sample(name, parts[name]).movedim(1, -1).flatten(0, 2))

    def _sample(self, name: str, rows: Tensor) -> Tensor:
        return self._grid(name, rows[:: len(rows) // PICTURE_SAMPLE + 1])

    def _grid(self, name: str, stored: Tensor) -> Tensor:
        grid = stored.movedim(-1, -3) if channels_last(self._grids[name]) else stored
        grid = grid.reshape(-1, *self.shapes[name])
        if not grid.is_contiguous(memory_format=torch.channels_last):  # twice as fast as a copy
            grid = torch.stack(grid.unbind(1), 3).movedim(3, 1)
        return grid / 255 if grid.dtype == torch.uint8 else grid

    def forward(self, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        ready = {name: self._grid(name, parts[name]) for name in self._grids}
        for name, moments in _items(self.pixels):
            scale = (moments.variance + STILL_PIXEL).rsqrt_()
            ready[name] = torch.addcmul(_like(-moments.mean * scale), ready[name], _like(scale))
        for name, moments in _items(self.channels):
            ready[name] = moments(ready[name].movedim(1, -1)).movedim(-1, 1)
        if VECTOR in self.shapes:
            ready[VECTOR] = self.moments(parts[VECTOR]) if self.moments else parts[VECTOR]
        return ready


def _items(modules: nn.ModuleDict) -> Iterable[tuple[str, RunningMoments]]:
    return cast(Iterable[tuple[str, RunningMoments]], modules.items())


def _like(grid: Tensor) -> Tensor:
    """Laid out as a batch of grids is, which lets the arithmetic run straight through memory."""
    return grid[None].contiguous(memory_format=torch.channels_last)


def _flat(space: Space[Any], values: NDArray[Any]) -> NDArray[np.float32]:
    values = values.reshape(len(values), -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        indices = values.astype(np.int64) - np.ravel(space.start)
        if ((indices < 0) | (indices >= sizes)).any():
            raise ZooError(f"An observation lies outside its space, {space}. Widen that space.")
        hot = np.zeros((len(values), sizes.sum()), np.float32)
        np.put_along_axis(hot, indices + (sizes.cumsum() - sizes).astype(np.int64), 1, axis=1)
        return hot
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return np.asarray(values / np.float32(255))
    return np.ascontiguousarray(values, np.float32)
