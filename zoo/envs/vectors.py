"""Single envs as a vector env, in this process or each in one of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from zoo.envs import infos
from zoo.envs.capabilities import Snapshots
from zoo.envs.snapshots import Env, VectorWithSnapshots, WithSnapshots
from zoo.envs.workers import Workers


def vectorised(build: Callable[[], Env], n: int, workers: bool) -> VectorEnv:
    with build() as probe:
        snapshots = isinstance(probe, Snapshots)
    member = partial(_member, build)
    vector = Workers(member, n) if workers else InProcess(member, n)
    return VectorWithSnapshots(vector) if snapshots else vector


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
