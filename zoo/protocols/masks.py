"""Action masks, which say which actions are legal.

A mask is a flat array of booleans, laid out as in sb3-contrib: one for each action of a Discrete
space, and for a MultiDiscrete or MultiBinary space those of each entry, one after another.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

Masks = NDArray[np.bool_]

ACTION_MASK = "action_mask"  # the key in an info, or in a Dict observation
MASKED = "action_masks"  # the key of `metadata` that is true if every info has a checked mask


def option_counts(space: Space[Any]) -> list[int]:
    """Return how many options each entry of an action has. It is empty if masks do not apply."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return []
    options = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
    counts: list[int] = np.broadcast_to(options, space.shape or ()).ravel().tolist()
    return counts


def in_observation(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and ACTION_MASK in space.spaces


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
    counts = option_counts(space)
    indices = np.reshape(actions - getattr(space, "start", 0), (len(masks), -1)).astype(np.int64)
    offsets = np.cumsum(counts) - counts
    return np.asarray(np.take_along_axis(masks, indices + offsets, 1).all(1))


def uniform_legal(space: Space[Any], masks: Masks, rng: np.random.Generator) -> NDArray[Any]:
    """Return a uniformly random legal action for each of the (batch, size) masks."""
    draws = np.where(masks, rng.random(masks.shape), -1)
    indices = np.stack([part.argmax(1) for part in by_entry(draws, option_counts(space))], 1)
    actions = indices.reshape(len(masks), *(space.shape or ())) + getattr(space, "start", 0)
    return np.asarray(actions, space.dtype)


def legalized(space: Space[Any], action: Any, mask: Any) -> Any:
    """Return `action` if it is legal, and otherwise a legal one that depends only on the two."""
    masks = np.reshape(mask, (1, -1)).astype(bool)
    if are_legal(space, np.asarray(action)[None], masks)[0]:
        return action
    seed = np.abs(np.ravel(action)).tolist()
    return uniform_legal(space, masks, np.random.default_rng(seed))[0]
