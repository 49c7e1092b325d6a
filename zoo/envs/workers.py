"""A vector env with each env in a process of its own."""

import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.vector.async_vector_env import AsyncState

from zoo.envs import infos
from zoo.envs.global_rng import global_states, seed_globals, seeded_globals, set_global_states
from zoo.envs.snapshots import Env
from zoo.errors import ZooError
from zoo.state import State

MAX_WORKERS = 256


class Workers(AsyncVectorEnv):
    """`AsyncVectorEnv` with same-step autoreset, zoo's merge of infos and seeded global RNGs."""

    def __init__(self, build: Callable[[], Env], n: int) -> None:
        if n > MAX_WORKERS:
            raise ZooError(
                f"run.workers starts at most {MAX_WORKERS} processes, and run.envs is {n:,} "
                "here. Lower that with --set run.envs=N."
            )
        with seeded_globals():  # an env may draw while it is built, before any reset seeds it
            seeds = np.random.randint(2**31 - 1, size=n).tolist()  # noqa: NPY002
        members = [partial(_in_worker, build, os.getpid(), seed) for seed in seeds]
        super().__init__(members, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP)

    _add_info = staticmethod(infos.collect)  # type: ignore[assignment]

    def reset_wait(self, timeout: float | None = None) -> Any:
        observations, collected = super().reset_wait(timeout)
        return observations, infos.merge(collected, self.num_envs)

    def step_wait(self, timeout: float | None = None) -> Any:
        *results, collected = super().step_wait(timeout)
        return *results, infos.merge(collected, self.num_envs)

    def reset(self, **arguments: Any) -> Any:
        with self._reporting_deaths():
            return super().reset(**arguments)

    def step(self, actions: Any) -> Any:
        with self._reporting_deaths():
            return super().step(actions)

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        with self._reporting_deaths():
            return super().call(name, *args, **kwargs)

    @contextmanager
    def _reporting_deaths(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError) as error:
            if None in self.parent_pipes:  # that worker passed on its env's own error
                raise
            self.close(terminate=True)
            raise ChildProcessError("an env's worker process died") from error

    def _raise_if_errors(self, successes: Any) -> None:
        """Attach the workers' tracebacks to the error as its cause. Gymnasium only warns."""
        if all(successes):
            return
        with warnings.catch_warnings(record=True) as logged:
            warnings.simplefilter("always")
            try:
                super()._raise_if_errors(successes)
            except Exception as error:
                raise error from ChildProcessError("\n".join(str(w.message) for w in logged))

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """Terminate the workers if one has died or is busy, as Gymnasium would wait for ever."""
        all_alive = all(process.is_alive() for process in self.processes)
        waiting, self._state = self._state != AsyncState.DEFAULT, AsyncState.DEFAULT
        super().close_extras(timeout, terminate or waiting or not all_alive)


def _in_worker(build: Callable[[], Env], main_process: int, seed: int) -> Env:
    if os.getpid() == main_process:  # Gymnasium builds one here, to read its spaces
        return build()
    # Ctrl-C reaches the workers too, and the main process still needs them to save the run.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    seed_globals(seed)
    return InWorker(build())


class InWorker(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Seeds its process's global generators, and drops from an info what cannot be sent."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            seed_globals(seed)
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, _sendable(info)

    def step(self, action: Any) -> Any:
        *results, info = self.env.step(action)
        return *results, _sendable(info)

    @property
    def global_states(self) -> State:
        return global_states()

    @global_states.setter
    def global_states(self, states: State) -> None:
        set_global_states(states)


def _sendable(info: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in info.items() if _survives_pickling(value)}


def _survives_pickling(value: object) -> bool:
    if isinstance(value, int | float | str | np.generic):
        return True
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True
