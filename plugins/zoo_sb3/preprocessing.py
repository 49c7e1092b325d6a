"""Repeats the preprocessing that VecTransposeImage, VecFrameStack and VecNormalize did in training.

A model.zip does not record those wrappers. Their order follows from the shapes of the env's frames,
of the network's input and of the statistics.
"""

from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from zoo_sb3.frames import Frames
from zoo_sb3.normalizer import observation_moments, standardized
from zoo_sb3.spaces import Array, as_type, by_key, from_keys, move_axis, parts

UNBOUNDED = 1e30  # Gym wrote the largest float32 where Gymnasium has infinity


@dataclass(frozen=True)
class Layout:
    """How the frames of one part of an observation make up the network's input."""

    transposed: bool = False  # whether an image's channels move to the front
    axis: int = -1  # the axis of a transposed frame along which frames are concatenated

    def transpose(self, array: Array) -> Array:
        return move_axis(array, -1, -3) if self.transposed else array

    def transpose_back(self, array: Array) -> Array:
        return move_axis(array, -3, -1) if self.transposed else array

    def join(self, frames: Array) -> Array:
        """Concatenate frames of shape (batch, count, *frame) into a batch of stacks."""
        if frames.shape[1] == 1:
            return frames[:, 0]
        axis = 1 if self.axis == 0 else -1
        if isinstance(frames, Tensor):
            return torch.cat(frames.unbind(1), axis)
        return np.concatenate(list(frames.swapaxes(0, 1)), axis)


def _layout(frame: Space[Any], count: int, target: Space[Any]) -> Layout | None:
    if not (isinstance(frame, spaces.Box) and isinstance(target, spaces.Box)):
        return Layout() if count == 1 and _alike(frame, target) else None
    is_bytes = frame.dtype == np.uint8
    if is_bytes != (target.dtype == np.uint8) and not _is_normalized_image(frame, target):
        return None
    if count > 1 and not frame.shape:
        return None
    frames = np.zeros((1, count, *frame.shape), bool)
    transpositions = (False, True) if is_image_space(frame) else (False,)
    for transposed, axis in product(transpositions, (-1, 0)):
        layout = Layout(transposed, axis)
        if layout.join(layout.transpose(frames)).shape[1:] == target.shape:
            return layout
    return None


def _alike(first: Space[Any], second: Space[Any]) -> bool:
    return first == second or str(first) == str(second)


def _is_unbounded(space: Space[Any]) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    return bool(np.all(np.abs(np.array([space.low, space.high], float)) >= UNBOUNDED))


def _looks_rescaled(frame: Space[Any], target: Space[Any]) -> bool:
    """Return True if `target` is what NormalizeObservation or RescaleObservation makes of `frame`.

    Other changes of the bounds prove nothing, as envs revise theirs from version to version.
    """
    if not (isinstance(frame, spaces.Box) and isinstance(target, spaces.Box)):
        return False
    if _is_unbounded(target):
        return not _is_unbounded(frame) or target.dtype != frame.dtype == np.float64
    is_unit = np.all(target.high == 1) and (np.all(target.low == 0) or np.all(target.low == -1))
    return bool(is_unit and (np.any(frame.high != 1) or np.any(frame.low != target.low.min())))


def _is_normalized_image(frame: Space[Any], target: Space[Any]) -> bool:
    """Return True if `target` is what VecNormalize makes of an image: floats within ±clip_obs."""
    if not (is_image_space(frame) and isinstance(target, spaces.Box)):
        return False
    return target.dtype == np.float32 and bool(np.all(target.low == -target.high))


@dataclass(frozen=True)
class Preprocessing:
    """Turns a batch of the env's observations, as arrays or tensors, into the network's input."""

    frames: Frames
    network_space: Space[Any]
    layouts: dict[str, Layout]
    normalizer: VecNormalize | None = None
    normalizes_frames: bool = False  # True if VecNormalize came before VecFrameStack
    normalizes_transposed: bool = True  # False if it came before VecTransposeImage

    @classmethod
    def between(cls, frames: Frames, network_space: Space[Any]) -> Self | None:
        """Return the preprocessing, or None if no SB3 wrappers give the network's input."""
        frame_parts, target = parts(frames.space), parts(network_space)
        if frame_parts.keys() != target.keys():
            return None
        layouts = {
            key: layout
            for key in target
            if (layout := _layout(frame_parts[key], frames.count, target[key]))
        }
        return cls(frames, network_space, layouts) if len(layouts) == len(target) else None

    def with_normalizer(self, normalizer: VecNormalize) -> Self | None:
        """Return a copy that applies `normalizer`, or None if its shapes fit at no stage."""
        shapes = {key: each.mean.shape for key, each in observation_moments(normalizer).items()}
        if not shapes:
            return self
        if not shapes.keys() <= self.layouts.keys():
            return None
        for per_frame, transposed in product((False, True), (True, False)):
            if all(self._shape(key, per_frame, transposed) == shapes[key] for key in shapes):
                return replace(
                    self,
                    normalizer=normalizer,
                    normalizes_frames=per_frame,
                    normalizes_transposed=transposed,
                )
        return None

    def _shape(self, key: str, per_frame: bool, transposed: bool) -> tuple[int, ...]:
        layout = self.layouts[key]
        if per_frame:
            array = layout.transpose(np.zeros(parts(self.frames.space)[key].shape or (), bool))
        else:
            array = np.zeros(parts(self.network_space)[key].shape or (), bool)
        return array.shape if transposed else layout.transpose_back(array).shape

    def has_normalized_images(self) -> bool:
        frame_parts, target = parts(self.frames.space), parts(self.network_space)
        return any(_is_normalized_image(frame_parts[key], target[key]) for key in target)

    def looks_rescaled(self) -> bool:
        """Return True if the network's space shows that a wrapper may have rescaled the frames."""
        frame_parts, target = parts(self.frames.space), parts(self.network_space)
        return any(_looks_rescaled(frame_parts[key], target[key]) for key in target)

    def has_stack_bounds(self) -> bool:
        """Return True if the network's bounds are those that VecFrameStack gives these frames."""
        for key, layout in self.layouts.items():
            frame, target = parts(self.frames.space)[key], parts(self.network_space)[key]
            if not (isinstance(frame, spaces.Box) and isinstance(target, spaces.Box)):
                return False
            if _is_normalized_image(frame, target):
                continue
            for bound, saved in ((frame.low, target.low), (frame.high, target.high)):
                repeated = np.repeat(layout.transpose(bound), self.frames.count, layout.axis)
                both = np.array([repeated, saved], float).clip(-UNBOUNDED, UNBOUNDED)
                if not np.allclose(both[0], both[1]):
                    return False
        return True

    def __call__(self, observations: Any) -> Any:
        frames = self.frames.split(observations)
        is_padding = self.frames.is_padding(frames)
        frames = {key: layout.transpose(frames[key]) for key, layout in self.layouts.items()}
        if self.normalizes_frames:
            # VecFrameStack keeps frames in the type of its space, even where that rounds them.
            target = parts(self.network_space)
            frames = {k: as_type(v, target[k]) for k, v in self._normalize(frames).items()}
        if is_padding is not None:  # SB3 pads with zeros, whatever the bounds and statistics are
            frames = {key: _zeroed(each, is_padding) for key, each in frames.items()}
        stacks = {key: layout.join(frames[key]) for key, layout in self.layouts.items()}
        return from_keys(stacks if self.normalizes_frames else self._normalize(stacks))

    def _normalize(self, values: dict[str, Any]) -> dict[str, Any]:
        if (normalizer := self.normalizer) is None:
            return values
        layouts = {} if self.normalizes_transposed else self.layouts
        values = values | {k: layout.transpose_back(values[k]) for k, layout in layouts.items()}
        if isinstance(next(iter(values.values())), Tensor):
            for k, each in observation_moments(normalizer).items():
                values[k] = standardized(values[k], each, normalizer.epsilon, normalizer.clip_obs)
        else:  # a trusted pickle may hold a subclass, with a formula of its own
            values = by_key(normalizer.normalize_obs(from_keys(values)))
        return values | {k: layout.transpose(values[k]) for k, layout in layouts.items()}


def _zeroed(frames: Array, where: Any) -> Array:
    """Return frames, (batch, count, *frame), with zeros in those that (batch, count) flags mark."""
    if isinstance(frames, Tensor):
        return frames.masked_fill(where.reshape(*where.shape, *[1] * (frames.ndim - 2)), 0)
    if where.any():
        frames = frames.copy()
        frames[where] = 0
    return frames


def preprocessing_for(
    observation_space: Space[Any], stacked: Frames | None, network_space: Space[Any]
) -> Preprocessing | None:
    """Return the preprocessing from an env's observations to the network's input, if any fits."""
    unstacked = Preprocessing.between(Frames(observation_space), network_space)
    restacked = stacked and Preprocessing.between(stacked, network_space)
    if unstacked and restacked and observation_space == network_space:
        # The model may have been trained on this very stack, with its own padding.
        return restacked if restacked.has_stack_bounds() else unstacked
    return restacked or unstacked


def frame_count(frame: Space[Any], network_space: Space[Any]) -> int | None:
    """Return how many such frames VecFrameStack gave the network, if its space shows that."""
    frame_size, stack_size = (
        sum(prod(part.shape or ()) for part in parts(space).values())
        for space in (frame, network_space)
    )
    count = stack_size // max(frame_size, 1)
    stacking = Preprocessing.between(Frames(frame, count), network_space) if count else None
    return count if stacking and stacking.has_stack_bounds() else None
