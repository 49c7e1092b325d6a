"""Action masks, which say which actions are legal.

A mask is a flat array of booleans, laid out as in sb3-contrib: one for each action of a Discrete
space, and for a MultiDiscrete or MultiBinary space those of each entry, one after another. For a
Dict or a Tuple it has those of the discrete parts, in the space's order.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from zoo.spaces import has_parts, leaves, nested, select, stack

Masks = NDArray[np.bool_]

ACTION_MASK = "action_mask"  # the key in an info, or in a Dict observation
MASKED = "action_masks"  # the key of `metadata` that is true if every info has a checked mask


def option_counts(space: Space[Any]) -> list[int]:
    """Return how many options each entry of an action has. It is empty if masks do not apply."""
    if has_parts(space):
        return [count for leaf, _ in leaves(space) for count in option_counts(leaf)]
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return []
    options = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
    counts: list[int] = np.broadcast_to(options, space.shape or ()).ravel().tolist()
    return counts


def in_observation(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and ACTION_MASK in space.spaces


def given_by_part(space: Space[Any], value: Any) -> Iterator[tuple[Space[Any], Any]]:
    """Yield each discrete part with its mask or None, from masks that are nested like `space`.

    That is how Gymnasium's `sample` takes them. A flat mask is yielded with the whole space.
    """
    parts: Any
    if isinstance(space, spaces.Dict) and isinstance(value, Mapping):
        # A vector env's info has a key such as "_kind" beside each "kind".
        if unknown := [k for k in value if k not in space.spaces and not str(k).startswith("_")]:
            raise ValueError(f"has the key {unknown[0]!r}, which the actions lack")
        parts = [(part, value.get(key)) for key, part in space.items()]
    elif isinstance(space, spaces.Tuple) and _is_one_for_each(value, len(space.spaces)):
        parts = zip(space.spaces, value, strict=True)
    else:
        yield space, value
        return
    for part, mask in parts:
        if option_counts(part):
            yield from given_by_part(part, mask)


def _is_one_for_each(value: Any, count: int) -> bool:
    return isinstance(value, tuple) and len(value) == count and not np.isscalar(value[0])


def flattened(space: Space[Any], value: Any, rows: int = 1) -> Masks:
    """Like `as_masks`, for masks that may be nested like the space. A missing part is all legal."""
    masks = []
    for part, mask in given_by_part(space, value):
        counts = option_counts(part)
        is_free = mask is None
        masks.append(
            np.ones((rows, sum(counts)), bool) if is_free else as_masks(mask, counts, rows)
        )
    return np.concatenate(masks, 1)


def by_part(space: Space[Any], masks: Masks | None) -> Iterator[Masks | None]:
    """Yield the columns of (..., size) masks for each leaf, or None for one that has no mask."""
    sizes = [sum(option_counts(leaf)) for leaf, _ in leaves(space)]
    for size, end in zip(sizes, np.cumsum(sizes), strict=True):
        yield masks[..., end - size : end] if size and masks is not None else None


def as_masks(value: Any, counts: list[int], rows: int = 1) -> Masks:
    """Convert `rows` masks to (rows, size), or raise a `ValueError` that says what is wrong."""
    try:
        array = np.asarray(value)
    except ValueError:  # one mask for each entry, as Gymnasium's MultiDiscrete.sample takes them
        array = np.concatenate([np.ravel(part) for part in value])
    if array.dtype != bool and (array.dtype.kind not in "iuf" or (array != (array != 0)).any()):
        raise ValueError("holds values other than 0 and 1")
    if array.size != rows * sum(counts):
        raise ValueError(f"has {array.size / rows:g} entries, and the actions need {sum(counts)}")
    return array.reshape(rows, -1).astype(bool)


def by_entry(masks: NDArray[Any], counts: list[int]) -> Iterator[NDArray[Any]]:
    """Yield the part of (..., size) masks that belongs to each entry of an action."""
    start = 0
    for count in counts:
        yield masks[..., start : start + count]
        start += count


def has_legal_action(masks: Masks, counts: list[int]) -> bool:
    """Return True if each of the (..., size) masks leaves an option for every entry."""
    return all(part.any(-1).all() for part in by_entry(masks, counts))


def are_legal(space: Space[Any], actions: Any, masks: Masks) -> Masks:
    """Return whether each of a batch of actions is legal, as (batch,)."""
    if has_parts(space):
        pairs = zip(leaves(space, actions), by_part(space, masks), strict=True)
        legal = [are_legal(*part, mask) for part, mask in pairs if mask is not None]
        return np.asarray(np.all(legal, 0))
    counts = option_counts(space)
    indices = np.reshape(actions - getattr(space, "start", 0), (len(masks), -1)).astype(np.int64)
    offsets = np.cumsum(counts) - counts
    return np.asarray(np.take_along_axis(masks, indices + offsets, 1).all(1))


def is_legal(space: Space[Any], action: Any, mask: Any) -> bool:
    batch = nested(space, (np.asarray(part)[None] for _, part in leaves(space, action)))
    return bool(are_legal(space, batch, np.reshape(mask, (1, -1)).astype(bool))[0])


def uniform_legal(space: Space[Any], masks: Masks, rng: np.random.Generator) -> NDArray[Any]:
    """Return a uniformly random legal action for each of the (batch, size) masks."""
    draws = np.where(masks, rng.random(masks.shape), -1)
    indices = np.stack([part.argmax(1) for part in by_entry(draws, option_counts(space))], 1)
    actions = indices.reshape(len(masks), *(space.shape or ())) + getattr(space, "start", 0)
    return np.asarray(actions, space.dtype)


def legalized(space: Space[Any], action: Any, mask: Any) -> Any:
    """Return `action` if it is legal, and otherwise a legal one that depends only on the two."""
    if has_parts(space):
        pairs = zip(leaves(space, action), by_part(space, np.asarray(mask)), strict=True)
        return nested(space, (v if m is None else legalized(leaf, v, m) for (leaf, v), m in pairs))
    if is_legal(space, action, mask):
        return action
    masks, seed = np.reshape(mask, (1, -1)).astype(bool), np.abs(np.ravel(action)).tolist()
    return uniform_legal(space, masks, np.random.default_rng(seed))[0]


def legalized_batch(space: Space[Any], actions: Any, masks: Any) -> Any:
    """Return `legalized` for each row. `space` is that of one action."""
    return stack(space, [legalized(space, select(actions, i), row) for i, row in enumerate(masks)])
