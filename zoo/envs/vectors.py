"""Vectorises single envs, either in this process or each in a worker process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from zoo.envs import infos
from zoo.envs.global_rng import seeded_globals
from zoo.envs.snapshots import Env, VectorWithSnapshots, WithSnapshots
from zoo.envs.workers import Workers
from zoo.errors import ZooError
from zoo.protocols.capabilities import Snapshots
from zoo.spaces import layout, stack


def vectorised(build: Callable[[], Env], n: int, workers: bool) -> VectorEnv:
    member = partial(_member, build)
    with seeded_globals():  # or an env that seeds them when it is built would override the run
        vector: Workers | InProcess = Workers(member, n) if workers else InProcess(member, n)
    has_snapshots = vector.call("has_wrapper_attr", "restore_wanted")[0]
    return VectorWithSnapshots(vector) if has_snapshots else vector


def _member(build: Callable[[], Env]) -> Env:
    env = build()
    return WithSnapshots(env) if isinstance(env, Snapshots) else env


class InProcess(SyncVectorEnv):
    """Gymnasium's vector env, with same-step autoreset and zoo's merge of infos.

    Its envs are checked, so `step` can do less than Gymnasium's, which pays for those checks.
    """

    def __init__(self, build: Callable[[], Env], n: int) -> None:
        envs = [build() for _ in range(n)]
        space, actions = envs[0].observation_space, envs[0].action_space
        for env in envs[1:]:
            if layout(env.observation_space) != layout(space) or env.action_space != actions:
                raise ZooError(
                    f"One copy of the env has the spaces {space} and {actions}, and another has "
                    f"{env.observation_space} and {env.action_space}. Give all copies the same."
                )
        super().__init__(
            [partial(envs.__getitem__, index) for index in range(n)],
            observation_mode=(batch_space(space, n), space),
            autoreset_mode=AutoresetMode.SAME_STEP,
        )
        is_nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self._is_array = not is_nested and space.shape is not None

    _add_info = staticmethod(infos.collect)  # type: ignore[assignment]

    def reset(self, **arguments: Any) -> Any:
        observations, collected = super().reset(**arguments)
        return observations, infos.merge(collected, self.num_envs)

    def step(self, actions: Any) -> Any:
        collected: infos.Collected = {}
        results, space = [], self.single_observation_space
        each = actions if type(actions) is np.ndarray else iterate(self.action_space, actions)
        for index, (env, action) in enumerate(zip(self.envs, each, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                infos.collect(collected, {"final_obs": observation, "final_info": info}, index)
                observation, info = env.reset()
            if info:
                infos.collect(collected, info, index)
            results.append((observation, reward, terminated, truncated))
        observations, rewards, terminations, truncations = zip(*results, strict=True)
        self._env_obs = list(observations)  # Gymnasium's partial reset reads this
        return (
            np.array(observations, space.dtype) if self._is_array else stack(space, observations),
            np.array(rewards, np.float64),
            np.array(terminations, bool),
            np.array(truncations, bool),
            infos.merge(collected, self.num_envs) if collected else {},
        )
