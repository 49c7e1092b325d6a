"""Atari, SIL and LiDER. Prints Markdown tables. Run `speed` and `memory` on an idle machine."""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import ale_py  # noqa: F401  (registers the ids that SB3 asks for)
import numpy as np
import pandas as pd
import psutil
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

import side_by_side as bench
import zoo
from zoo.training.loop import Loop

SPEED_STEPS = 4800


def speed(folder: Path) -> None:
    """A2C on Pong with the Nature CNN and 16 envs. Both sides have rl-zoo3's settings."""

    def ours() -> float:
        given = "--preset=standard", "--set=run.evaluations=0", "--steps", 3 * SPEED_STEPS
        out = Path(tempfile.mkdtemp(dir=folder), "run")
        return bench.zoo("train", "a2c", "atari/pong", *given, "--out", out)["steps_per_second"]

    def theirs(kind: type, threads: int) -> float:
        torch.set_num_threads(threads)
        env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", 16, vec_env_cls=kind), 4)
        optimizer = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
        given = {"ent_coef": 0.01, "vf_coef": 0.25, "policy_kwargs": optimizer, "device": "cpu"}
        model = A2C("CnnPolicy", env, **given).learn(160)
        started = time.perf_counter()
        model.learn(SPEED_STEPS, reset_num_timesteps=False)
        took = time.perf_counter() - started
        env.close()
        return SPEED_STEPS / took

    ways = list(product((DummyVecEnv, SubprocVecEnv), (1, 2)))
    turns = [(ours(), theirs(*way)) for way in ways]
    median = np.median([mine for mine, _ in turns])
    bench.header("A2C on Pong", "Steps/s", "zoo is faster by")
    bench.row("zoo", f"{median:,.0f}", "")
    for (kind, threads), (_, rival) in zip(ways, turns, strict=True):
        bench.row(f"SB3, `{kind.__name__}`, {threads}", f"{rival:,.0f}", f"{median / rival:.1f}x")


def pong(folder: Path) -> None:
    score = bench.zoo("eval", "atari/pong", "--episodes", 30)["metrics"]["return"]
    bench.header("Shipped weights", "Mean of 30 games", "95% interval")
    bench.row("Pong", f"{score['mean']:+.1f}", "{:+.1f} to {:+.1f}".format(*score["ci95"]))


def _fill(agent: str, out: Path) -> list[str]:
    """A tiny network and no SIL updates make the run short, so that saving weighs the most."""
    took, resident, save = [], [], Loop._save

    def timed(*arguments: object) -> None:
        started = time.perf_counter()
        save(*arguments)
        took.append(time.perf_counter() - started)
        resident.append(psutil.Process().memory_info().rss)

    settings = {"agent.network": "cnn-small", "agent.hidden": [16], "agent.sil_updates": 0}
    given = {"preset": "a3ctbsil", "settings": settings | {"run.evaluations": 0}, "out": out}
    with patch.object(Loop, "_save", timed):
        run = zoo.train(agent, "atari/ms_pacman", steps="120k", progress=False, **given)
    sizes = resident[-1] - resident[0], (out / "checkpoint.safetensors").stat().st_size
    whole = run["seconds"] + took[0] + took[-1]  # the first and last save lie outside the loop
    return [*(f"{size / 1e6:,.0f}" for size in sizes), f"{whole:.0f} s", f"{sum(took) / whole:.1%}"]


def memory(folder: Path) -> None:
    """Buffers of 100,000 steps fill up, each in a new process."""
    bench.header("MsPacman", "Growth, MB", "Checkpoint, MB", "Run", "Of that, saving")
    for agent in ("sil", "lider"):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            bench.row(f"`{agent}`", *process.submit(_fill, agent, folder / agent).result())


def analyses(folder: Path) -> None:
    """Short runs with the settings of Du et al., which leave the figures in `--out`."""
    runs = [folder / f"pacman-{agent}" for agent in ("sil", "lider")]
    for agent, out in zip(("sil", "lider"), runs, strict=True):
        given = "--preset=a3ctbsil", "--steps=40k", "--set=run.evaluations=1", "--out", out
        bench.zoo("train", agent, "atari/ms_pacman", *given)
    bench.header("MsPacman, analysis", "Last value of each curve")
    for file in bench.zoo("analyze", *runs, "--out", folder / "analyses")["files"]:
        if file.endswith(".csv"):
            last = pd.read_csv(file).groupby(["method", "curve"], sort=False)["mean"].last()
            values = (f"{method} {curve}: {value:.3g}" for (method, curve), value in last.items())
            bench.row(Path(file).stem, "; ".join(values))


if __name__ == "__main__":
    parts = {function.__name__: function for function in (speed, pong, memory, analyses)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--out", type=Path, help="a folder in which to keep runs and figures")
    options = parser.parse_args()
    print(bench.machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            parts[name](options.out or Path(scratch))
