"""Stacks the latest observations, with zeros before the first."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.utils import create_zero_array

from zoo.envs.wrappers.batch_wrapper import BatchWrapper
from zoo.spaces import is_grid, leaves, map_arrays, select, stack
from zoo.state import State


def _has_grids(space: Space[Any]) -> bool:
    return any(is_grid(leaf) for leaf, _ in leaves(space))


def stacked_space(space: Space[Any], count: int) -> Space[Any]:
    """Without a grid it is flat, or stacked vectors would pass for a board."""
    if count == 1:
        return space
    stacked = batch_space(space, count)
    return stacked if _has_grids(space) else spaces.flatten_space(stacked)


class Frames:
    """The stacks of a batch. `frames` has arrays of (env, frame, ...)."""

    def __init__(self, space: Space[Any], count: int, envs: int) -> None:
        self._space, self._stacked_space = space, batch_space(space, count)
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
        """Take one env's stack, or a list of its frames."""
        frames = stack(self._space, frames) if isinstance(frames, list) else frames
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


class FrameStack(BatchWrapper):
    def __init__(self, env: VectorEnv, count: int) -> None:
        super().__init__(env)
        space = env.single_observation_space
        self._frames, self.count = Frames(space, count, env.num_envs), count
        self.single_observation_space = stacked_space(space, count)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        if is_grid(space):
            self.metadata = {**env.metadata, "frame_stack": count}

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        envs = self._to_reset(options)
        observations, info = self.env.reset(seed=seed, options=options)
        self._frames.restart(envs, observations)
        return self._frames.observations(), info

    def begin_step(self, actions: Any) -> None:
        if begin := getattr(self.env, "begin_step", None):
            begin(actions)

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._frames.push(observations)
        for index in np.flatnonzero(ended := terminated | truncated).tolist():
            self._frames.set_newest(index, info["final_obs"][index])
            info["final_obs"][index] = self._frames.observation(index)
        self._frames.restart(ended, observations)
        return self._frames.observations(), rewards, terminated, truncated, info

    def _save(self, index: int) -> State:
        return {"frames": self._frames.of(index)}

    def _load(self, index: int, snapshot: State) -> None:
        self._frames.set(index, snapshot["frames"])

    def _observations(self, inner: Any) -> Any:
        return self._frames.observations()
