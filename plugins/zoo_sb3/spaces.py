"""Checks which spaces SB3 supports, and puts images in the channel order that it expects."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import is_image_space
from torch import Tensor, nn

Array = TypeVar("Array", NDArray[Any], Tensor)
MIN_IMAGE_SIZE = 36  # the smallest side that the kernels of SB3's NatureCNN fit


def parts(space: Space[Any]) -> dict[str, Space[Any]]:
    """Return a Dict's spaces, or any other space under the key ""."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def by_key(observations: Any) -> dict[str, Any]:
    """Return a Dict observation's arrays, or any other observation under the key ""."""
    return dict(observations) if isinstance(observations, Mapping) else {"": observations}


def from_keys(arrays: dict[str, Any]) -> Any:
    """Undo `by_key`."""
    return arrays[""] if set(arrays) == {""} else arrays


def move_axis(values: Array, source: int, destination: int) -> Array:
    if isinstance(values, Tensor):
        return values.movedim(source, destination)
    return np.moveaxis(values, source, destination)


def as_type(values: Array, space: Space[Any]) -> Array:
    dtype = np.dtype(space.dtype)
    if isinstance(values, Tensor):
        return values.to(getattr(torch, dtype.name))
    return values.astype(dtype)


def _channels_last(space: Space[Any]) -> bool:
    return is_image_space(space) and bool(np.argmin(space.shape or ()))


def channels_first(space: Space[Any], value: Any) -> Any:
    """Return one observation of `space`, or a batch, with each image's channels first."""
    if isinstance(space, spaces.Dict):
        return {key: channels_first(part, value[key]) for key, part in space.items()}
    return move_axis(value, -1, -3) if _channels_last(space) else value


def channels_first_space(space: Space[Any]) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, channels_first_space(part)) for key, part in space.items()])
    if isinstance(space, spaces.Box) and _channels_last(space):
        return spaces.Box(0, 255, channels_first(space, space.low).shape, np.uint8)
    return space


def suits_cnn(space: Space[Any]) -> bool:
    shape = channels_first_space(space).shape or ()
    return is_image_space(space) and min(shape[1:]) >= MIN_IMAGE_SIZE


def objection(observations: Space[Any], actions: Space[Any]) -> str | None:
    """Return why SB3 cannot learn on these spaces, or None if it can."""
    for part in (*parts(observations).values(), actions):
        if isinstance(part, spaces.Dict | spaces.Tuple):
            return "SB3 takes no Tuple spaces, and a Dict only as the whole observation"
        if np.any(getattr(part, "start", 0)):
            return "SB3 needs discrete spaces that start at 0"
        if isinstance(part, spaces.MultiDiscrete) and part.nvec.ndim > 1:
            return "SB3 needs MultiDiscrete spaces with one axis"
        if isinstance(observations, spaces.Dict) and is_image_space(part) and not suits_cnn(part):
            return f"SB3 needs images in a Dict to be at least {MIN_IMAGE_SIZE} pixels wide"
        if isinstance(part, spaces.Box) and not part.shape:
            return "SB3 needs a Box to have at least one axis"
    if any("." in key or hasattr(nn.ModuleDict(), key) for key in parts(observations)):
        return "SB3 needs a Dict's keys to hold no dot, and to name no method of torch's modules"
    if isinstance(actions, spaces.MultiBinary) and not isinstance(actions.n, int):
        return "SB3 needs MultiBinary actions with one axis"
    if isinstance(actions, spaces.Box) and not (
        actions.is_bounded() and np.issubdtype(actions.dtype, np.floating)
    ):
        return "SB3 needs Box actions to be floats with finite bounds"
    if isinstance(actions, spaces.Box) and np.any(actions.low == actions.high):
        return "SB3 needs each action's bounds to differ"
    return None
