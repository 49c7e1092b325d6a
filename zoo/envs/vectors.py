"""Vectorises single envs, in this process or with worker processes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv, VectorWrapper

from zoo.envs.global_rng import seeded_globals
from zoo.envs.in_process import InProcess
from zoo.envs.processes import Pool
from zoo.envs.snapshots import Env, VectorWithSnapshots, WithSnapshots
from zoo.envs.workers import Workers
from zoo.protocols.capabilities import Snapshots


class Borrowed(VectorWrapper):
    """A run's own copies of an env, which an evaluation plays on and leaves open."""

    env: InProcess | Workers

    def close(self, **arguments: Any) -> None:
        """Do nothing, as the run closes them."""


WorkersLike = bool | Pool | Borrowed  # True gives each env a process of its own


def vectorised(build: Callable[[], Env], n: int, workers: bool | Pool) -> VectorEnv:
    member = partial(_member, build)
    with seeded_globals():  # or an env that seeds them when it is built would override the run
        vector: Workers | InProcess
        if workers:
            vector = Workers(member, n, None if workers is True else workers)
        else:
            vector = InProcess(member, n)
    has_snapshots = vector.call("has_wrapper_attr", "restore_wanted")[0]
    return VectorWithSnapshots(vector) if has_snapshots else vector


def _member(build: Callable[[], Env]) -> Env:
    env = build()
    return WithSnapshots(env) if isinstance(env, Snapshots) else env
