"""Single envs as a vector env, in this process or each in one of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from zoo.envs import infos
from zoo.envs.snapshots import Env, VectorWithSnapshots, WithSnapshots
from zoo.envs.workers import Workers
from zoo.protocols.capabilities import Snapshots


def vectorised(build: Callable[[], Env], n: int, workers: bool) -> VectorEnv:
    member = partial(_member, build)
    vector: Workers | InProcess = Workers(member, n) if workers else InProcess(member, n)
    has_snapshots = vector.call("has_wrapper_attr", "restore_wanted")[0]
    return VectorWithSnapshots(vector) if has_snapshots else vector


def _member(build: Callable[[], Env]) -> Env:
    env = build()
    return WithSnapshots(env) if isinstance(env, Snapshots) else env


class InProcess(SyncVectorEnv):
    """Gymnasium's vector env, with same-step autoreset and zoo's merge of infos."""

    def __init__(self, build: Callable[[], Env], n: int) -> None:
        super().__init__([build] * n, autoreset_mode=AutoresetMode.SAME_STEP)

    _add_info = staticmethod(infos.collect)  # type: ignore[assignment]

    def reset(self, **arguments: Any) -> Any:
        observations, collected = super().reset(**arguments)
        return observations, infos.merge(collected, self.num_envs)

    def step(self, actions: Any) -> Any:
        *results, collected = super().step(actions)
        return *results, infos.merge(collected, self.num_envs)
