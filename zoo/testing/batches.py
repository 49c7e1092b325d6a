"""Checks of the vector form that an env registers."""

from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import flatten
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from zoo.envs.description import EnvBuilder
from zoo.global_rng import seed_globals
from zoo.protocols.capabilities import Snapshots, VectorSnapshots
from zoo.protocols.masks import ACTION_MASK, MASKED, legalized_batch
from zoo.spaces import random_actions, stack
from zoo.testing.findings import Skip, difference, require, stored
from zoo.testing.traces import STEPS


class LegalOnly(VectorWrapper):
    """Replaces illegal actions. `masks` are the latest, which the caller sets after a restore."""

    masks: Any = None

    def reset(self, **arguments: Any) -> Any:
        return self._noting(self.env.reset(**arguments))

    def step(self, actions: Any) -> Any:
        if self.masks is not None:
            actions = legalized_batch(self.single_action_space, actions, self.masks)
        return self._noting(self.env.step(actions))

    def _noting(self, result: Any) -> Any:
        self.masks = result[-1][ACTION_MASK] if self.metadata.get(MASKED) else None
        return result


def _start(vector: VectorEnv, seed: int) -> Any:
    seed_globals(seed)
    return deepcopy(vector.reset(seed=seed)[0])


def _play_batch(vector: VectorEnv, steps: int) -> list[Any]:
    seed_globals(0)
    trace = []
    for actions in random_actions(vector.action_space, steps):
        *results, info = vector.step(actions)
        ended = results[2] | results[3]
        final_observations = info.get("final_obs", [None] * vector.num_envs)
        require(
            all(final_observations[index] is not None for index in np.flatnonzero(ended)),
            "When an episode ends, info['final_obs'] has to hold its last observation.",
        )
        trace.append(deepcopy(results))
    return trace


def check_batch(builder: EnvBuilder) -> str:
    if not builder.is_batched:
        raise Skip("It has no native vector form.")
    with (
        builder.make() as env,
        closing(builder.make_vec(4)) as a,
        closing(builder.make_vec(4)) as b,
    ):
        require(
            (a.single_observation_space, a.single_action_space)
            == (env.observation_space, env.action_space),
            "The vector form's spaces differ from the single env's.",
        )
        first, second = LegalOnly(a), LegalOnly(b)
        one, other = ((_start(v, 0), _play_batch(v, STEPS)) for v in (first, second))
        require(not difference(one, other), "Two vector envs with one seed play different games.")
        if isinstance(a, VectorSnapshots) and isinstance(b, VectorSnapshots):
            b.reset(seed=99)
            b.restore(stored(a.snapshot()))
            second.masks = first.masks
            require(
                not difference(_play_batch(first, 100), _play_batch(second, 100)),
                "A restored vector env continues differently from the one that was saved.",
            )
        remark = ""
        if isinstance(env, Snapshots) and not isinstance(a, VectorSnapshots):
            remark = (
                "The vector form has no snapshots, so an exact resume needs run.snapshots=true."
            )
    return f"{remark} {_compare_forms(builder)}".strip()


def _compare_forms(builder: EnvBuilder) -> str:
    """Compare the vector form with the single env, and return a remark if that is impossible.

    The two may use their seeds differently, so only steps that no seed affects have to be equal.
    """
    with builder.make() as env, closing(builder.make_vec(1)) as vector:
        actions = random_actions(env.action_space, 60)
        reference = SyncVectorEnv([lambda: env], autoreset_mode=AutoresetMode.SAME_STEP)
        batches = [stack(env.action_space, [action]) for action in actions]
        expected, *other_seeds = (_trace(reference, batches, seed) for seed in range(16))
        actual = _trace(vector, batches, 0)
    for number, (one, other) in enumerate(zip(expected, actual, strict=True)):
        if np.allclose(one, other, rtol=1e-4, atol=1e-4):
            continue
        require(
            any(difference(expected[: number + 1], each[: number + 1]) for each in other_seeds),
            f"With the same actions, the vector form and the single env differ at step {number}.",
        )
        return "It draws other random numbers than the single env, so the two were not compared."
    return ""


def _trace(vector: VectorEnv, batches: list[Any], seed: int) -> list[Any]:
    """Return the first observation and then each step as flat arrays."""
    vector, flat = LegalOnly(vector), partial(flatten, vector.observation_space)
    steps = [np.array(flat(_start(vector, seed)))]
    for actions in batches:
        observations, *outcome, _ = vector.step(actions)
        steps.append(np.append(np.array(flat(observations)), outcome))
    return steps
