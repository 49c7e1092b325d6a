"""Plays a whole rollout in one program, on an env that has a compiled step.

Each task takes a share of the envs through all of their steps, so the threads never wait for each
other or for Python.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numba import typeof

from zoo import rl
from zoo_actor_critic import A2C
from zoo_compiled.actor_critic import Networks
from zoo_compiled.kernels import HALF, Call, Kernel, Matrix, Vector, zeros
from zoo_compiled.programs import Helpers, Program, shards
from zoo_compiled.rollouts import Rollouts
from zoo_compiled.sources import change_in, recorded

LONGEST = 512  # steps. Each is recorded by itself, which would take seconds for a longer rollout.


def can_play_whole(agent: A2C, networks: Networks) -> bool:
    """Return True if the collector would do nothing but step an env that has a compiled step."""
    env: Any = agent.setup.env
    if type(agent).__module__ not in recorded() or not env.compiled_step:
        return False
    if agent.collector.callbacks or agent.setup.mirror or networks.transform:
        return False
    skipped = (agent.collector, "play"), (networks.distribution, "for_env"), (env, "step")
    is_changed = any(change_in(*each) for each in (*skipped, (env.env, "step")))
    return agent.settings.n_steps <= LONGEST and not is_changed


class WholeRollouts:
    """Stands in for `RolloutCollector.play`. `work` is that of the networks on one row."""

    def __init__(self, agent: A2C, rollouts: Rollouts, work: int, helpers: Helpers) -> None:
        self._env: Any = agent.setup.env
        self._rollouts = rollouts
        steps, envs = shape = agent.settings.n_steps, self._env.num_envs
        width = self._env.observation.shape[1]
        self._observations, self._finals = zeros(steps + 1, envs, width), zeros(*shape, width)
        self._rewards = np.zeros(shape)
        self._terminated, self._truncated = np.zeros((2, *shape), bool)
        tasks = [
            [call for t in range(steps) for call in self._step(t, part)]
            for part in shards(envs, steps * work)
        ]
        self._program = Program([tasks], helpers, steps * envs * work)

    def _step(self, t: int, envs: slice) -> Iterator[Call]:
        yield from self._rollouts.step(t, envs, self._observations[t, envs])
        space = self._env.single_action_space
        actions = self._rollouts.columns.actions[t * self._env.num_envs :][envs]
        if isinstance(space, spaces.Box):
            scaled, actions = actions, zeros(*actions.shape)
            yield to_bounds(scaled, space.low, space.high, actions)
        step = self._env.compiled_step(envs)
        results = self._finals, self._rewards, self._terminated, self._truncated
        arrays = *step.args, actions, self._observations[t + 1, envs]
        arrays += tuple(each[t, envs] for each in results)
        yield _kernel(step.func, tuple(map(typeof, arrays)))(*arrays)

    def play(self) -> rl.Rollout:
        self._observations[0] = self._env.observation
        self._program.run()
        observations, terminated = self._observations.copy(), self._terminated.copy()
        ended, rewards = terminated | self._truncated, self._rewards.astype(np.float32)
        self._env.count_steps(observations[-1], self._rewards, ended)
        return rl.Rollout(
            observations={"vector": torch.from_numpy(observations[:-1].reshape(ended.size, -1))},
            actions=torch.from_numpy(self._rollouts.columns.actions.copy()),
            outputs=torch.empty(ended.size, 0),
            rewards=rewards,
            terminated=terminated,
            ended=ended,
            last_observations={"vector": torch.from_numpy(observations[-1])},
            final_observations={"vector": torch.from_numpy(self._finals[ended & ~terminated])},
            values=torch.zeros(ended.size),
            next_values=np.zeros_like(rewards),
        )


_kernel = cache(Kernel)


@Kernel
def to_bounds(scaled: Matrix, low: Vector, high: Vector, out: Matrix) -> None:
    """Convert actions as `Bounds.for_env` does, for finite bounds."""
    for j in range(len(low)):
        centre, half_range = HALF * (low[j] + high[j]), HALF * (high[j] - low[j])
        for i in range(len(scaled)):
            out[i, j] = min(max(centre + half_range * scaled[i, j], low[j]), high[j])
