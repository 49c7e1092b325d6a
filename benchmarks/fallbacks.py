"""Agents with no options on Gymnasium's small tasks, for which none has a preset of its own."""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import side_by_side as bench

TASKS = [
    "CartPole-v1",
    "Acrobot-v1",
    "MountainCar-v0",
    "Pendulum-v1",
    "MountainCarContinuous-v0",
    "FrozenLake-v1",
    "CliffWalking-v1",
    "Taxi-v4",
    "Blackjack-v1",
]


def score(task: str, weights: object) -> float:
    episodes = 10_000 if task.startswith("Blackjack") else 200
    words = "--weights", weights, "--episodes", episodes, "--max-steps", 1000
    return bench.zoo("eval", task, *words)["metrics"]["return"]["mean"]


def trained(folder: Path, task: str, agent: str, seed: int) -> float:
    out = folder / f"{agent}-{task}-{seed}"
    bench.zoo("train", agent, task, "--seed", seed, "--out", out)
    return score(task, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["a2c", "ppo"])
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2, help="how many runs train at once")
    options = parser.parse_args()
    print(bench.machine())
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        runs = {
            (task, agent): pool.map(partial(trained, Path(scratch), task, agent), options.seeds)
            for task in options.tasks
            for agent in options.agents
        }
        bench.header("Task", "Random", *(f"{agent}, by seed" for agent in options.agents))
        for task in options.tasks:
            cells = [", ".join(f"{x:.3g}" for x in runs[task, agent]) for agent in options.agents]
            bench.row(task, f"{score(task, 'random'):.4g}", *cells)
