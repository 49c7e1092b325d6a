"""The share of a vector env's envs that one process steps."""

import pickle
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import create_empty_array

from zoo.envs import infos
from zoo.envs.global_rng import global_states, seed_globals, set_global_states
from zoo.envs.in_process import InProcess
from zoo.envs.snapshots import Env
from zoo.spaces import leaves
from zoo.state import State

ALIGNMENT = 64  # bytes
SCALARS = {bool, int, float, str, np.bool_, np.int64, np.float32, np.float64}


def batch_bytes(space: Space[Any], n: int) -> int:
    """Return a size that the file of `shared_batch` does not exceed."""
    return sum(array.nbytes + ALIGNMENT for _, array in leaves(space, create_empty_array(space, n)))


def shared_batch(space: Space[Any], n: int, path: str) -> Any:
    """Return a batch of `n` observations in a file that several processes map into memory."""
    offset = 0

    def mapped(shape: tuple[int, ...], dtype: Any) -> Any:
        nonlocal offset
        array = np.memmap(path, dtype, "r+", offset, shape)
        offset += array.nbytes + -array.nbytes % ALIGNMENT
        return np.asarray(array)

    return create_empty_array(space, n, mapped)


class Share:
    """Writes its observations into its `rows` of the shared batch, and returns all else."""

    def __init__(self, build: Callable[[], Env], rows: slice, seed: int | None) -> None:
        """With a `seed` it is in a worker, whose global generators nothing else seeds."""
        if seed is not None:  # an env may draw while it is built, before any reset seeds it
            seed_globals(seed)
        count, self._rows = rows.stop - rows.start, rows
        self._envs = InProcess(build if seed is None else lambda: InWorker(build()), count)
        self._space = self._envs.single_observation_space

    def description(self) -> tuple[Any, ...]:
        envs = self._envs
        return self._space, envs.single_action_space, envs.metadata, envs.render_mode

    def open(self, path: str, n: int) -> None:
        batch = shared_batch(self._space, n, path)
        self._shared = [array[self._rows] for _, array in leaves(self._space, batch)]

    def reset(self, seeds: list[int | None], options: dict[str, Any] | None) -> infos.Packed:
        if options and not np.any(options.get("reset_mask", True)):
            return {}
        return self._written(*self._envs.reset_each(seed=seeds, options=options))

    def step(self, actions: Any) -> tuple[Any, ...]:
        observations, *outcomes, collected = self._envs.step_each(actions)
        return np.array(outcomes), self._written(observations, collected)

    def _written(self, observations: Any, collected: infos.Collected) -> infos.Packed:
        for shared, (_, new) in zip(self._shared, leaves(self._space, observations), strict=True):
            shared[...] = new
        return infos.pack(collected, self._rows.start)

    def call(self, name: str, arguments: Any, named: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(self._envs.call(name, *arguments, **named))

    def set_attr(self, name: str, values: list[Any]) -> None:
        self._envs.set_attr(name, values)

    def limit_steps(self, steps: int) -> None:
        self._envs.limit_steps(steps)

    def global_states(self) -> State:
        return global_states()

    def set_global_states(self, states: State) -> None:
        set_global_states(states)

    def close(self) -> None:
        self._shared = []
        self._envs.close()


class InWorker(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Seeds its process's global generators, and drops from an info what cannot be sent."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            seed_globals(seed)
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, _sendable(info)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if SCALARS.issuperset(map(type, result[4].values())):  # which is quicker to tell
            return result
        return *result[:4], _sendable(result[4])


def _sendable(info: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in info.items() if _survives_pickling(value)}


def _survives_pickling(value: object) -> bool:
    if isinstance(value, (int, float, str, np.generic)):
        return True
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return True
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True
