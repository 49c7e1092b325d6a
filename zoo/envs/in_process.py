"""A vector env that steps single envs one after another."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate

from zoo.envs import infos
from zoo.envs.contract import BuildError
from zoo.envs.global_rng import seeded_entropy
from zoo.envs.layers import limit_steps
from zoo.envs.snapshots import Env
from zoo.errors import ZooError
from zoo.spaces import layout, stack


def require_same_spaces(copies: Sequence[Sequence[Space[Any]]]) -> None:
    """Each of the `copies` is an observation space and an action space."""
    (space, actions), *others = copies
    for other_space, other_actions in others:
        if layout(other_space) != layout(space) or other_actions != actions:
            raise ZooError(
                f"One copy of the env has the spaces {space} and {actions}, and another has "
                f"{other_space} and {other_actions}. Give all copies the same."
            )


def too_many_copies(error: ZooError) -> ZooError:
    return ZooError(
        f"One copy of the env opens, and a further one does not. {error} If only N can be open at "
        "once, train with --set run.envs=N, and evaluate with --envs N."
    )


class InProcess(SyncVectorEnv):
    """Gymnasium's vector env, with same-step autoreset and zoo's merge of infos.

    Its envs are checked, so `step` can do less than Gymnasium's, which pays for those checks.
    """

    def __init__(self, build: Callable[[], Env], n: int) -> None:
        envs: list[Env] = []
        with ExitStack() as on_error:
            try:
                while len(envs) < n:
                    envs.append(on_error.enter_context(build()))
            except BuildError as error:
                if envs:
                    raise too_many_copies(error) from error
                raise
            require_same_spaces([(env.observation_space, env.action_space) for env in envs])
            on_error.pop_all()
        space = envs[0].observation_space
        super().__init__(
            [partial(envs.__getitem__, index) for index in range(n)],
            observation_mode=(batch_space(space, n), space),
            autoreset_mode=AutoresetMode.SAME_STEP,
        )
        is_nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self._is_array = not is_nested and space.shape is not None

    _add_info = staticmethod(infos.collect)  # type: ignore[assignment]

    def reset(self, **arguments: Any) -> Any:
        observations, collected = self.reset_each(**arguments)
        return observations, infos.merge(collected, self.num_envs)

    def step(self, actions: Any) -> Any:
        *results, collected = self.step_each(actions)
        return *results, infos.merge(collected, self.num_envs) if collected else {}

    def limit_steps(self, steps: int) -> None:
        for env in self.envs:
            limit_steps(env, steps)

    def reset_each(self, **arguments: Any) -> Any:
        """Like `reset`, with the infos not yet merged. The same goes for `step_each`."""
        return super().reset(**arguments)

    def step_each(self, actions: Any) -> Any:
        collected: infos.Collected = {}
        results, space = [], self.single_observation_space
        each = actions if type(actions) is np.ndarray else iterate(self.action_space, actions)
        with seeded_entropy:  # once for all envs, as it would slow each step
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
            collected,
        )
