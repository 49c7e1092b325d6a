"""DDPG on Pendulum beside SB3, and soccer. Prints Markdown tables. Run it on an idle machine."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import DDPG
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

import side_by_side as bench
import zoo
from zoo_soccer.env import SoccerBatch

UPDATES = 250


def simulator(folder: Path, seeds: list[int], count: int = 256, steps: int = 4000) -> None:
    rng = np.random.default_rng(0)
    forces = rng.uniform(-1, 1, (steps, 2, count, 4)).astype(np.float32)
    bench.header(f"{count} envs, random actions", "Steps/s on one core")
    for name, env, actions in (
        ("snake", zoo.make_vec("snake", count), rng.integers(3, size=(steps, count))),
        ("soccer, both sides", SoccerBatch(count), forces),
        ("soccer against `strong`", zoo.make_vec("soccer", count), forces[:, 0]),
    ):
        env.reset(seed=0)
        env.step(actions[0])
        started = time.perf_counter()
        for action in actions:
            env.step(action)
        bench.row(name, f"{steps * count / (time.perf_counter() - started):,.0f}")


def memory(folder: Path, seeds: list[int]) -> None:
    """Two runs that only collect, and differ in how much their buffers keep."""
    bench.header("Buffer", "MB more for a million soccer transitions than for a thousand")
    for buffer in ("replay", "prioritized"):
        peaks = []
        for size in ("1k", "1M"):
            given = f"buffer={buffer}", f"buffer_size={size}", "learning_starts=1000M"
            words = [f"--set=agent.{each}" for each in given] + ["--set=run.evaluations=0"]
            out = folder / f"memory-{buffer}-{size}"
            run = bench.zoo("train", "ddpg", "soccer", "--steps", "4M", "--out", out, *words)
            peaks.append(np.percentile(run["memory"], 75))  # full by then, and not yet saving
        bench.row(buffer, f"{peaks[1] - peaks[0]:.0f}")


def pendulum(folder: Path, seeds: list[int]) -> None:
    """zoo's time is that of the whole command, and SB3's that of `learn` alone."""
    bench.header("Pendulum-v1, seed", "zoo", "Return", "SB3", "Return", "zoo's share of the time")
    for seed in seeds:
        out = folder / f"pendulum-{seed}"
        ours = bench.zoo("train", "ddpg", "Pendulum-v1", "--seed", seed, "--out", out)["wall"]
        score = bench.zoo("eval", "Pendulum-v1", "--weights", out)["metrics"]["return"]["mean"]
        preset = {"gamma": 0.98, "buffer_size": 200_000, "learning_starts": 10_000}  # rl-zoo3's
        noise = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
        model = DDPG("MlpPolicy", "Pendulum-v1", action_noise=noise, seed=seed, **preset)
        started = time.perf_counter()
        model.learn(20_000)
        theirs = time.perf_counter() - started
        rival = evaluate_policy(model, model.get_env(), 100)[0]
        figures = f"{ours:.0f} s", f"{score:.0f}", f"{theirs:.0f} s", f"{rival:.0f}"
        bench.row(seed, *figures, f"{ours / theirs:.2f}")


def updates(folder: Path, seeds: list[int]) -> None:
    """Sampling and updating, in batches of 256. The two take turns, as a machine's speed drifts."""

    def ours(hidden: list[int], threads: int) -> float:
        settings = {"agent.hidden": hidden, "agent.learning_starts": 0, "run.envs": 256}
        settings |= {"agent.gradient_steps": UPDATES, "run.threads": threads, "run.evaluations": 0}
        given = {"preset": "none", "device": "cpu", "out": Path(tempfile.mkdtemp(dir=folder), "r")}
        run = zoo.train("ddpg", "Pendulum-v1", steps=1, settings=settings, progress=False, **given)
        return UPDATES / run["seconds"]

    def theirs(hidden: list[int], threads: int) -> float:
        torch.set_num_threads(threads)
        given = {"learning_starts": 256, "policy_kwargs": {"net_arch": hidden}, "device": "cpu"}
        model = DDPG("MlpPolicy", "Pendulum-v1", **given).learn(256)
        started = time.perf_counter()
        model.train(UPDATES, batch_size=256)
        return UPDATES / (time.perf_counter() - started)

    bench.header("Layers", "zoo, updates/s", "SB3, updates/s", "Ratio")
    for hidden in ([64, 64], [256, 256], [400, 300]):
        turns = [[[f(hidden, t) for f in (ours, theirs)] for t in (1, 2)] for _ in range(5)]
        best, rival = np.median(turns, axis=0).max(axis=0)  # of one thread and two
        bench.row(hidden, f"{best:.0f}", f"{rival:.0f}", f"{best / rival:.1f}x")


def outcomes(weights: object, opponent: str) -> list[float]:
    """Wins, draws and losses in per cent, over 1,000 games."""
    words = "--weights", weights, "--opponent", opponent, "--episodes", 1000
    metrics = bench.zoo("eval", "soccer", *words)["metrics"]
    return [100 * metrics[name]["mean"] for name in ("win", "draw", "loss")]


def players(folder: Path, seeds: list[int]) -> None:
    opponents = "random", "weak", "strong"
    bench.header("Won, drawn, lost (%)", *(f"Against `{name}`" for name in opponents))
    for name in ("ddpg-soccer", "strong", "weak"):
        results = (outcomes(name, opponent) for opponent in opponents)
        bench.row(f"`{name}`", *(", ".join(f"{x:.1f}" for x in result) for result in results))


if __name__ == "__main__":
    functions = simulator, memory, pendulum, updates, players
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--out", type=Path, help="a folder in which to keep the runs")
    options = parser.parse_args()
    print(bench.machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            parts[name](options.out or Path(scratch), options.seeds)
