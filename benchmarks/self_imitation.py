"""Atari, SIL and LiDER. Prints Markdown tables. Run `speed` and `memory` on an idle machine."""

import argparse
import json
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import ale_py  # noqa: F401  (registers the ids that SB3 asks for)
import numpy as np
import pandas as pd
import psutil
import seaborn as sns
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy import stats
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

import side_by_side as bench
import zoo
from zoo.training.loop import Loop

SPEED_STEPS = 4800
AGENTS = "a2c", "sil", "lider"
GRID_STEPS, POINTS = 150_000, 30
MAPS = "classic", "vault"


def speed(folder: Path, seeds: list[int]) -> None:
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


def pong(folder: Path, seeds: list[int]) -> None:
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


def memory(folder: Path, seeds: list[int]) -> None:
    """Buffers of 100,000 steps fill up, each in a new process."""
    bench.header("MsPacman", "Growth, MB", "Checkpoint, MB", "Run", "Of that, saving")
    for agent in ("sil", "lider"):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            bench.row(f"`{agent}`", *process.submit(_fill, agent, folder / agent).result())


def _curve(run: Path) -> pd.DataFrame:
    """The training episodes' mean return and share of wins, at evenly spaced steps."""
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    points = pd.DataFrame({x["steps"]: x["metrics"] for x in rows if x["kind"] == "episodes"}).T
    steps = np.linspace(0, GRID_STEPS, POINTS + 1)[1:]
    columns = {name: np.interp(steps, points.index, points[name]) for name in ("return", "win")}
    return pd.DataFrame({"steps": steps, **columns})


def _interval(values: pd.Series) -> tuple[float, float]:
    reach = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return values.mean() - reach, values.mean() + reach


def keydoor(folder: Path, seeds: list[int]) -> None:
    """Two runs train at once, and those already in `--out` are kept. It draws keydoor.png there."""

    def trial(task: str, agent: str, seed: int) -> pd.DataFrame:
        out = folder / f"keydoor-{task}-{agent}-{seed}"
        if not (out / "curve.png").exists():
            given = "--steps", GRID_STEPS, "--seed", seed, "--out", out, f"--set=env.map={task}"
            bench.zoo("train", agent, "keydoor", *given)
        return _curve(out).assign(task=task, agent=agent, seed=seed)

    with ThreadPoolExecutor(2) as pool:
        curves = pd.concat(pool.map(lambda job: trial(*job), product(MAPS, AGENTS, seeds)))
    bench.header("Map", "Agent", "Mean return", "Last return", "Seeds that win", "By step")
    for (task, agent), own in curves.groupby(["task", "agent"], sort=False):
        by_seed = own.groupby("seed")["return"]
        returns = [
            f"{x.mean():.1f} ± {np.ptp(_interval(x)) / 2:.1f}"
            for x in (by_seed.mean(), by_seed.last())
        ]
        solved = own[own["win"] >= 0.5].groupby("seed")["steps"].min()
        median = solved.reindex(seeds, fill_value=np.inf).median()
        when = f"{median / 1000:.0f}k" if np.isfinite(median) else ""
        bench.row(task, f"`{agent}`", *returns, f"{len(solved)} of {len(seeds)}", when)

    with sns.axes_style("whitegrid"):
        figure = Figure(figsize=(4 * len(MAPS), 3.2), layout="constrained")
        for task, axes in zip(MAPS, figure.subplots(1, len(MAPS), sharey=True), strict=True):
            given = {"x": "steps", "y": "return", "hue": "agent", "palette": "colorblind"}
            sns.lineplot(curves[curves["task"] == task], errorbar=_interval, ax=axes, **given)
            axes.set(title=task, xlabel="env steps", xlim=(0, GRID_STEPS))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.savefig(folder / "keydoor.png", dpi=110)


def analyses(folder: Path, seeds: list[int]) -> None:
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
    parts = {function.__name__: function for function in (speed, pong, memory, keydoor, analyses)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--out", type=Path, help="a folder in which to keep runs and figures")
    options = parser.parse_args()
    print(bench.machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            parts[name](options.out or Path(scratch), options.seeds)
