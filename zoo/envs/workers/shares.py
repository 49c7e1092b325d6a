"""The share of a batch's copies that one process steps."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import create_empty_array

from zoo.envs import infos
from zoo.envs.checks.contract import Env
from zoo.envs.sources.copies import Form
from zoo.envs.sources.in_process import InProcess
from zoo.global_rng import global_states, seed_globals, set_global_states
from zoo.spaces import leaves

ALIGNMENT = 64  # bytes
SCALARS = {bool, int, float, str, np.bool_, np.int64, np.float32, np.float64}
DEPTH = 3  # of the nested dicts in which a value that cannot be sent is dropped by itself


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


class Share(InProcess):
    """Writes its observations into its `rows` of the shared batch, and returns all else."""

    get_globals, set_globals = staticmethod(global_states), staticmethod(set_global_states)

    def __init__(self, build: Callable[[], Env], rows: slice, replays: bool, seed: int | None):
        """With a `seed` it is in a worker, whose global generators nothing else seeds."""
        self._rows, self._is_in_worker = rows, seed is not None
        if seed is not None:  # an env may draw while it is built, before any reset seeds it
            seed_globals(seed)
        super().__init__(build, rows.stop - rows.start, replays)

    def first_form(self) -> Form:
        return self.form

    def open(self, path: str, n: int) -> None:
        space = self.single_observation_space
        self._shared = [part[self._rows] for _, part in leaves(space, shared_batch(space, n, path))]

    def reset_one(self, index: int, seed: int | None, options: Any, is_due: bool = False) -> Any:
        if self._is_in_worker and seed is not None:
            seed_globals(seed)
        observation, info = super().reset_one(index, seed, options, is_due)
        return observation, self._sendable(info)

    def play_one(self, index: int, actions: Any) -> Any:
        position, info = super().play_one(index, actions)
        return position, self._sendable(info)

    def step(self, actions: Any) -> Any:
        observations, *outcomes, collected = self.step_each(actions)
        parts = leaves(self.single_observation_space, observations)
        for shared, (_, new) in zip(self._shared, parts, strict=True):
            shared[...] = new
        sendable = {key: by_env for key, by_env in self._sendable(collected).items() if by_env}
        return np.array(outcomes), infos.pack(sendable, self._rows.start)

    def _sendable(self, info: dict[Any, Any], depth: int = DEPTH) -> dict[Any, Any]:
        if not self._is_in_worker or SCALARS.issuperset(map(type, info.values())):
            return info
        return {
            key: self._sendable(value, depth - 1) if depth and type(value) is dict else value
            for key, value in info.items()
            if (depth and type(value) is dict) or _survives_pickling(value)
        }

    def close_extras(self, **arguments: Any) -> None:
        self._shared = []
        super().close_extras()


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
