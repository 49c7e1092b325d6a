"""Single envs as a vector env, in this process or each in one of its own."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from zoo.envs.capabilities import Snapshots
from zoo.envs.snapshots import Env, VectorWithSnapshots, WithSnapshots
from zoo.errors import ZooError

MOST_WORKERS = 256


def vectorised(build: Callable[[], Env], n: int, workers: bool) -> VectorEnv:
    if workers and n > MOST_WORKERS:
        raise ZooError(
            f"run.workers starts at most {MOST_WORKERS} processes, and run.envs is {n:,} here. "
            "Lower that with --set run.envs=N."
        )
    with build() as probe:
        snapshots = isinstance(probe, Snapshots)
    members, mode = [partial(_member, build, os.getpid())] * n, AutoresetMode.SAME_STEP
    vector = (
        Workers(members, context="spawn", autoreset_mode=mode)
        if workers
        else SyncVectorEnv(members, autoreset_mode=mode)
    )
    return VectorWithSnapshots(vector) if snapshots else vector


def _member(build: Callable[[], Env], main_process: int) -> Env:
    if os.getpid() != main_process:
        # Ctrl-C reaches the workers too, and the main process still needs them to save the run.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    env = build()
    return WithSnapshots(env) if isinstance(env, Snapshots) else env


class Workers(AsyncVectorEnv):
    """Gymnasium's own waits for ever when it closes after a worker's death."""

    def step(self, actions: Any) -> Any:
        with self._naming_deaths():
            return super().step(actions)

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        with self._naming_deaths():
            return super().call(name, *args, **kwargs)

    @contextmanager
    def _naming_deaths(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError) as error:
            if None in self.parent_pipes:  # that worker passed on its env's own error
                raise
            self.close(terminate=True)
            raise ChildProcessError("an env's worker process died") from error

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        whole = all(process.is_alive() for process in self.processes)
        waiting, self._state = self._state != AsyncState.DEFAULT, AsyncState.DEFAULT
        super().close_extras(timeout, terminate or waiting or not whole)
