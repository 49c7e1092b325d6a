"""Splits an env's observations into the frames that zoo stacked them from."""

from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium
import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array
from gymnasium.wrappers.utils import create_zero_array
from numpy.typing import NDArray
from torch import Tensor

from zoo_sb3.saved_model import Arrays
from zoo_sb3.spaces import as_type, by_key, parts


@dataclass(frozen=True)
class Frames:
    """An observation is `count` frames of `space`, with `padding` before an episode's first."""

    space: Space[Any]
    count: int = 1
    padding: Arrays | None = None
    starts_blank: bool = False  # whether a real first frame looks like padding, as a counter's does

    @classmethod
    def stacked_by(cls, env: gymnasium.Env[Any, Any]) -> Self | None:
        """Return the frames of an env that stacks Boxes, which are all that SB3 can stack."""
        env_space = env.observation_space
        layer: Any = env
        while hasattr(layer, "observation_space"):
            if "stack_size" in vars(layer):  # env.frame_stack, or Gymnasium's wrapper
                frame = (
                    layer.frame_space
                    if "frame_space" in vars(layer)
                    else layer.env.observation_space
                )
                stacked = batch_space(frame, layer.stack_size)
                if not all(isinstance(part, spaces.Box) for part in parts(frame).values()):
                    return None
                if env_space not in (stacked, spaces.flatten_space(stacked)):
                    return None
                if isinstance(frame, spaces.Dict):  # stacking may sort the keys
                    frame = spaces.Dict([(key, frame[key]) for key in parts(stacked)])
                if vars(layer).get("padding_type", "zero") != "zero":
                    return cls(frame, layer.stack_size)
                frames = cls(frame, layer.stack_size, by_key(create_zero_array(frame)))
                return replace(frames, starts_blank=frames._starts_blank(env))
            layer = vars(layer).get("env")
        if "frame_stack" in env.metadata and isinstance(
            env_space, spaces.Box
        ):  # as the Atari envs do
            low, high = env_space.low[0], env_space.high[0]
            if env_space.dtype == np.uint8 and low.ndim == 2:  # SB3's grey images have one channel
                low, high = low[..., None], high[..., None]
            frame = spaces.Box(low, high, dtype=low.dtype.type)
            return cls(frame, env_space.shape[0], {"": np.zeros_like(low)})
        return None

    def _starts_blank(self, env: gymnasium.Env[Any, Any]) -> bool:
        assert self.padding is not None
        batch: Any = create_empty_array(env.observation_space, 8)
        firsts = [env.reset(seed=seed)[0] for seed in range(8)]
        frames = self.split(concatenate(env.observation_space, firsts, batch))
        return not any(_differs(frames[key], each).any() for key, each in self.padding.items())

    def split(self, observations: Any) -> dict[str, Any]:
        """Return each part of a batch of arrays or tensors in the shape (batch, count, *frame)."""
        frames, values = parts(self.space), by_key(observations)
        if values.keys() != frames.keys():  # a Dict that was flattened, one key after another
            end = 0
            for key, part in frames.items():
                start, end = end, end + self.count * spaces.flatdim(part)
                values[key] = as_type(observations[:, start:end], part)
        return {
            key: _reshape(values[key], (-1, self.count, *(part.shape or ())))
            for key, part in frames.items()
        }

    def is_padding(self, frames: dict[str, Any]) -> Any:
        """Return which frames from `split` precede their episode, as (batch, count), or None."""
        if self.padding is None:
            return None
        differences: Any = sum(_differs(frames[key], each) for key, each in self.padding.items())
        leading = (differences.cumsum(1) == 0).sum(1)[:, None]
        if self.starts_blank:
            leading = leading - 1
        arange = torch.arange if isinstance(leading, Tensor) else np.arange
        return (arange(self.count) < leading) & (arange(self.count) < self.count - 1)


def _reshape(values: Any, shape: tuple[int, ...]) -> Any:
    return values.reshape(shape) if isinstance(values, Tensor) else np.reshape(values, shape)


def _differs(frames: Any, padding: NDArray[Any]) -> Any:
    """Return (batch, count) numbers, which are 0 where a frame equals `padding`."""
    if isinstance(frames, Tensor):
        return (frames.float() != torch.tensor(padding).float())[..., None].flatten(2).sum(2)
    return (frames != padding).reshape(*frames.shape[:2], -1).any(2)
