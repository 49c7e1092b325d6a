"""Stacks the latest observations, for one env or for a batch, in the same layout."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces, wrappers
from gymnasium.wrappers.utils import create_zero_array

from zoo.spaces import is_grid, leaves, map_arrays, select, stack

Env = gymnasium.Env[Any, Any]


class Spaces(gymnasium.Env[Any, Any]):
    """An env that has only spaces, for wrappers to work out theirs from."""

    def __init__(self, observations: Space[Any], actions: Space[Any]) -> None:
        self.observation_space, self.action_space = observations, actions


def _has_grids(space: Space[Any]) -> bool:
    return any(is_grid(leaf) for leaf, _ in leaves(space))


def stack_frames(env: Env, count: int) -> Env:
    has_grids = _has_grids(env.observation_space)
    env = wrappers.FrameStackObservation(env, count, padding_type="zero")
    if not has_grids:  # or stacked vectors would pass for a board
        return wrappers.FlattenObservation(env)
    if isinstance(env.observation_space, spaces.Box):
        env.metadata = {**env.metadata, "frame_stack": count}
    return env


class Frames:
    """What `stack_frames` does, for a batch. `frames` has arrays of (env, frame, ...)."""

    def __init__(self, space: Space[Any], count: int, envs: int) -> None:
        example = stack_frames(Spaces(space, spaces.Discrete(1)), count)
        self.space, self.metadata = example.observation_space, example.metadata
        self._stacked_space = gymnasium.vector.utils.batch_space(space, count)
        self._is_flat = not _has_grids(space)
        self._blank = stack(space, [create_zero_array(space)] * count)
        self.frames = stack(self._stacked_space, [self._blank] * envs)

    def push(self, observations: Any) -> None:
        self.frames = map_arrays(
            lambda old, new: np.concatenate([old[:, 1:], new[:, None]], 1),
            self.frames,
            observations,
        )

    def set_newest(self, index: int, observation: Any) -> None:
        map_arrays(lambda old, new: old[index].__setitem__(-1, new), self.frames, observation)

    def set(self, index: int, frames: Any) -> None:
        map_arrays(lambda old, new: old.__setitem__(index, new), self.frames, frames)

    def restart(self, envs: Any, observations: Any) -> None:
        """Give the envs in the mask `envs` their newest observation, with zeros before it."""
        for index in np.flatnonzero(envs).tolist():
            self.set(index, self._blank)
            self.set_newest(index, select(observations, index))

    def of(self, index: int) -> Any:
        return map_arrays(np.copy, select(self.frames, index))

    def observation(self, index: int) -> Any:
        frames = self.of(index)
        return spaces.flatten(self._stacked_space, frames) if self._is_flat else frames

    def observations(self) -> Any:
        if not self._is_flat:
            return map_arrays(np.copy, self.frames)
        if isinstance(self._stacked_space, spaces.Box):
            return self.frames.reshape(len(self.frames), -1).copy()
        envs = len(next(leaves(self._stacked_space, self.frames))[1])
        return np.stack([self.observation(index) for index in range(envs)])
