"""Steps/s of 256 envs on one core, with random actions. Run it on an idle machine."""

import time
from functools import partial

import numpy as np
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.env_util import make_vec_env

import side_by_side as bench
import zoo
import zoo_sb3
from zoo_soccer.env import SoccerBatch

COUNT = 256


def rate(env, actions: np.ndarray) -> float:
    env.reset()
    env.step(actions[0])
    started = time.perf_counter()
    for action in actions:
        env.step(action)
    return len(actions) * COUNT / (time.perf_counter() - started)


if __name__ == "__main__":
    rng, snake = np.random.default_rng(0), partial(bench.plain_env, "snake")
    turns = rng.integers(3, size=(10_000, COUNT))
    forces = rng.uniform(-1, 1, (4000, 2, COUNT, 4)).astype(np.float32)
    usual = SyncVectorEnv([snake] * COUNT, autoreset_mode="SameStep")
    cases = {
        "Snake, Gymnasium's `SyncVectorEnv`": (usual, turns[:500]),
        "Snake, `zoo.make_vec`": (zoo.make_vec("snake", COUNT), turns),
        "Snake, SB3's `DummyVecEnv`": (make_vec_env(snake, COUNT), turns[:500]),
        "Snake, `zoo_sb3.make_vec_env`": (zoo_sb3.make_vec_env("snake", COUNT), turns),
        "Soccer, both sides": (SoccerBatch(COUNT), forces),
        "Soccer against `strong`": (zoo.make_vec("soccer", COUNT), forces[:, 0]),
    }
    print(bench.machine())
    bench.header("Envs", "Steps/s", "Over the first")
    speeds = [rate(*case) for case in cases.values()]
    for name, speed in zip(cases, speeds, strict=True):
        bench.row(name, f"{speed:,.0f}", f"{speed / speeds[0]:.0f}x")
