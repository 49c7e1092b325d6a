"""Functions that inspect Gymnasium spaces, and batches of their values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import concatenate, create_empty_array

Family = Literal["discrete", "continuous", "image"]
MIN_IMAGE_SIZE = 36  # the smallest side that the Nature CNN's kernels fit
NARROW = 8  # along a shorter side, a convolution has too few places to gain from


def leaves(space: Space[Any], value: Any = None) -> Iterator[tuple[Space[Any], Any]]:
    """Yield each space inside Tuples and Dicts, with its part of `value`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield space, value
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
        yield from leaves(part, None if value is None else value[key])


def nested(space: Space[Any], values: Iterable[Any]) -> Any:
    """Put a value for each of the `leaves` into the space's dicts and tuples."""
    remaining = iter(values)
    if isinstance(space, spaces.Dict):
        return {key: nested(part, remaining) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(part, remaining) for part in space.spaces)
    return next(remaining)


def has_parts(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def map_leaves(function: Callable[[Any, Any], Any], space: Space[Any], value: Any) -> Any:
    """Return `value` with each part replaced by `function(its space, the part)`."""
    return nested(space, (function(*pair) for pair in leaves(space, value)))


def as_arrays(space: Space[Any], value: Any) -> Any:
    return map_leaves(lambda _, part: np.asarray(part), space, value)


def within_bounds(space: Space[Any], actions: Any) -> Any:
    """Clip continuous actions to the bounds of the space."""
    if has_parts(space):
        return map_leaves(within_bounds, space, actions)
    return actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions


def paths(space: Space[Any]) -> Iterator[tuple[str, ...]]:
    """Yield the keys that lead to each of the `leaves`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield ()
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
        yield from ((str(key), *path) for path in paths(part))


def is_numeric(space: Space[Any]) -> bool:
    kinds = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
    return all(isinstance(leaf, kinds) for leaf, _ in leaves(space))


def batch_size(space: Space[Any], batch: Any) -> int:
    return len(next(leaves(space, batch))[1])


def channels_last(shape: Sequence[int]) -> bool:
    """Return True for a (..., H, W, C) shape. The channel axis is taken to be the shorter end."""
    return len(shape) >= 3 and shape[-1] < shape[-3]


def height_width(shape: Sequence[int]) -> Sequence[int]:
    return shape[-3:-1] if channels_last(shape) else shape[-2:]


class Grid(spaces.Box):
    """A Box that looks like a table but is convolved, because its stored network convolved it."""


def is_grid(space: Space[Any]) -> bool:
    """Return True if the space has the shape of an image or a board, with or without channels."""
    shape = space.shape or ()
    return isinstance(space, spaces.Box) and len(shape) >= 2 and min(height_width(shape)) >= 4


def is_image(shape: Sequence[int]) -> bool:
    """Return True for the shape of a grid that is larger than a board."""
    return len(shape) >= 2 and min(height_width(shape)) >= MIN_IMAGE_SIZE


def _largest_bound(space: spaces.Box) -> float:
    return float(np.abs(np.array([space.low, space.high], float)).max())


def is_table(space: Space[Any]) -> bool:
    """Return True if a grid may hold measurements, and not pixels or cells.

    The columns of a table mean different things, so a convolution does not suit it. A small board
    of floats cannot be told from a table, but dense layers suit both.
    """
    if not (isinstance(space, spaces.Box) and is_grid(space)) or isinstance(space, Grid):
        return False
    if is_image(space.shape):
        return len(space.shape) == 2 and _largest_bound(space) > 255
    if np.dtype(space.dtype).kind != "f":
        return _largest_bound(space) > 255
    height, width = height_width(space.shape)
    is_oblong = height != width and not channels_last(space.shape)
    is_signed = bool(space.low.min() < 0)
    return _largest_bound(space) > 1 or min(height, width) < NARROW or (is_oblong and is_signed)


def is_convolved(space: Space[Any]) -> bool:
    return is_grid(space) and not is_table(space)


def has_unscaled_grid(space: Space[Any]) -> bool:
    """Return True if convolutions would get numbers beyond 1. Bytes are scaled down anyway."""
    boxes = (leaf for leaf, _ in leaves(space) if isinstance(leaf, spaces.Box))
    return any(is_convolved(b) and b.dtype != np.uint8 and _largest_bound(b) > 1 for b in boxes)


def tables_as_grids(space: Space[Any]) -> Space[Any]:
    """Return the space with each table marked for convolution."""
    match space:
        case spaces.Dict():
            return spaces.Dict([(key, tables_as_grids(part)) for key, part in space.items()])
        case spaces.Tuple():
            return spaces.Tuple(map(tables_as_grids, space.spaces))
        case spaces.Box() if is_table(space):
            return Grid(space.low, space.high, space.shape, space.low.dtype.type)
    return space


def marked_like(stored: Space[Any], space: Space[Any]) -> Space[Any]:
    """Return `space` as a network that was built for `stored` reads it, if the two fit.

    That is with its keys in the same order, and with the same parts convolved.
    """
    if layout(stored) != layout(space):
        return space
    match stored, space:
        case spaces.Dict(), spaces.Dict():
            return spaces.Dict([(key, marked_like(stored[key], space[key])) for key in stored])
        case spaces.Tuple(), spaces.Tuple():
            return spaces.Tuple(map(marked_like, stored.spaces, space.spaces))
    return space if is_convolved(stored) == is_convolved(space) else stored


def family(observation_space: Space[Any], action_space: Space[Any]) -> Family:
    """Return the family of these spaces, which selects the fallback preset."""
    if any(
        is_convolved(leaf) and is_image(leaf.shape or ()) for leaf, _ in leaves(observation_space)
    ):
        return "image"
    has_box = any(isinstance(leaf, spaces.Box) for leaf, _ in leaves(action_space))
    return "continuous" if has_box else "discrete"


def stack(space: Space[Any], values: Sequence[Any]) -> Any:
    """Stack single values of a space into one batch."""
    batch: Any = create_empty_array(space, len(values))
    return concatenate(space, values, batch)


def select(batch: Any, rows: Any) -> Any:
    """Return the chosen rows of a batch of any space."""
    if isinstance(batch, dict):
        return {key: select(part, rows) for key, part in batch.items()}
    return tuple(select(part, rows) for part in batch) if isinstance(batch, tuple) else batch[rows]


def map_arrays(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply `function` to the matching arrays in batches of the same space."""
    if isinstance(first := batches[0], dict):
        return {key: map_arrays(function, *(batch[key] for batch in batches)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_arrays(function, *parts) for parts in zip(*batches, strict=True))
    return function(*batches)


def join(batches: Sequence[Any]) -> Any:
    """Concatenate batches of the same space."""
    return map_arrays(lambda *arrays: np.concatenate(arrays), *batches)


def layout(space: Space[Any]) -> str:
    """Describe what must match for a network to fit, without bounds, precision or key order."""
    match space:
        case spaces.Discrete():
            return str(spaces.Discrete(space.n, start=space.start))
        case spaces.Box():
            return f"Box{space.shape} of bytes" if space.dtype == np.uint8 else f"Box{space.shape}"
        case spaces.Tuple():
            return f"Tuple({', '.join(map(layout, space.spaces))})"
        case spaces.Dict():
            parts = sorted(f"{key}: {layout(part)}" for key, part in space.items())
            return f"Dict({', '.join(parts)})"
    return str(space)


def random_actions(space: Space[Any], count: int) -> list[Any]:
    """Return the same random actions on every call, without changing the space's generator."""
    space = deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(count)]
