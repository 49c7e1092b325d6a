"""What zoo's checks around an env cost, on Gymnasium's own CartPole-v1. Use an idle machine."""

from functools import partial
from time import perf_counter

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv

import side_by_side as bench
import zoo

STEPS, TURNS = 8000, 41  # the two take turns, as a machine's speed drifts


def seconds(env, actions: np.ndarray) -> float:
    env.reset(seed=0)
    started = perf_counter()
    for action in actions:
        env.step(action)
    return perf_counter() - started


if __name__ == "__main__":
    cartpole = partial(gymnasium.make, "CartPole-v1")  # a factory, so zoo has no compiled batch
    print(bench.machine())
    bench.header("Envs", "Time with zoo's checks, over Gymnasium's `SyncVectorEnv`")
    for count in (1, 8, 32):
        actions = np.random.default_rng(0).integers(2, size=(STEPS // count, count))
        ours = zoo.make_vec(cartpole, count)
        theirs = SyncVectorEnv([cartpole] * count, autoreset_mode="SameStep")
        ratios = [seconds(ours, actions) / seconds(theirs, actions) for _ in range(TURNS)]
        bench.row(count, f"{np.median(ratios):.3f}")
