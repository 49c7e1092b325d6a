"""A2C on snake and CartPole, beside SB3. Prints Markdown tables. Run it on an idle machine."""

import argparse
import statistics
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import side_by_side as bench
import zoo
import zoo_sb3

SB3_SECONDS = 8  # for each thread count, of which the faster one counts


class Deadline(BaseCallback):
    def _on_training_start(self) -> None:
        self.started = time.perf_counter()

    def _on_step(self) -> bool:
        return time.perf_counter() - self.started < SB3_SECONDS


def sb3_speed(envs: int, **arguments: object) -> float:
    """Steps/s on zoo's single env, vectorised in SB3's usual way."""
    speeds = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        env = make_vec_env(lambda: zoo.make("snake"), envs)
        model = A2C("MlpPolicy", env, device="cpu", **arguments).learn(1)
        model.learn(10**9, clock := Deadline())
        speeds.append(model.num_timesteps / (time.perf_counter() - clock.started))
    return max(speeds)


def snake(folder: Path, seeds: list[int]) -> None:
    """SB3 is timed after each of zoo's runs, so that a machine's drift hits both."""
    runs, matched, defaults = [], [], []
    bench.header("Seed", "Wall time", "Steps/s", "Length", "Wins", "MB: at 25%, at 95%, peak")
    for seed in seeds:
        out = folder / f"snake-{seed}"
        runs.append(run := bench.zoo("train", "a2c", "snake", "--seed", seed, "--out", out))
        score = bench.zoo("eval", "snake", "--weights", out, "--episodes", 1000)["metrics"]
        memory = run["memory"]
        marks = memory[len(memory) // 4], memory[len(memory) * 95 // 100], max(memory)
        bench.row(
            seed,
            f"{run['wall']:.0f} s",
            f"{run['steps_per_second']:,.0f}",
            f"{score['length']['mean']:.1f}",
            f"{score['win']['mean']:.1%}",
            ", ".join(f"{mark:.0f}" for mark in marks),
        )
        config = tomllib.loads((out / "config.toml").read_text())
        layers = {"net_arch": config["agent"]["hidden"], "activation_fn": torch.nn.ReLU}
        envs, n_steps = config["run"]["envs"], config["agent"]["n_steps"]
        matched.append(sb3_speed(envs, n_steps=n_steps, policy_kwargs=layers))
        defaults.append(sb3_speed(8))

    ours = statistics.median(run["steps_per_second"] for run in runs)
    bench.header("A2C on snake", "Median steps/s", "zoo is faster by")
    bench.row("zoo", f"{ours:,.0f}", "")
    for name, speeds in (
        ("same envs, rollout and layers", matched),
        ("defaults, 8 envs", defaults),
    ):
        speed = statistics.median(speeds)
        bench.row(f"SB3, {name}", f"{speed:,.0f}", f"{ours / speed:.1f}x")


def simulator(count: int = 256) -> None:
    single = partial(zoo.make, "snake")
    envs = {
        "Gymnasium's `SyncVectorEnv`": (
            SyncVectorEnv([single] * count, autoreset_mode="SameStep"),
            500,
        ),
        "`zoo.make_vec`": (zoo.make_vec("snake", count), 20_000),
        "SB3's `DummyVecEnv`": (make_vec_env(single, count), 500),
        "`zoo_sb3.make_vec_env`": (zoo_sb3.make_vec_env("snake", count), 10_000),
    }
    speeds = []
    for env, steps in envs.values():
        actions = np.random.default_rng(0).integers(3, size=(steps, count))
        env.reset()
        env.step(actions[0])
        started = time.perf_counter()
        for action in actions:
            env.step(action)
        speeds.append(actions.size / (time.perf_counter() - started))
    bench.header(f"{count} boards, random actions", "Steps/s", "Ratio")
    for name, speed in zip(envs, speeds, strict=True):
        bench.row(name, f"{speed:,.0f}", f"{speed / speeds[0]:.0f}x")


def cartpole(folder: Path, seeds: list[int]) -> None:
    bench.header("CartPole-v1, seed", "Wall time", "Return over 100 episodes")
    for seed in seeds:
        out = folder / f"cartpole-{seed}"
        run = bench.zoo("train", "a2c", "CartPole-v1", "--seed", seed, "--out", out)
        score = bench.zoo("eval", "CartPole-v1", "--weights", out)["metrics"]["return"]["mean"]
        bench.row(seed, f"{run['wall']:.0f} s", f"{score:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", choices=["simulator", "snake", "cartpole"])
    parser.add_argument("--out", type=Path, help="a folder in which to keep the runs")
    options = parser.parse_args()
    print(bench.machine())
    with tempfile.TemporaryDirectory() as scratch:
        if options.only in (None, "simulator"):
            simulator()
        for part in (snake, cartpole):
            if options.only in (None, part.__name__):
                part(options.out or Path(scratch), options.seeds)
