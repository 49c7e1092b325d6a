"""SIL and LiDER on MsPacman. Prints Markdown tables. Run `memory` on an idle machine."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import psutil

import side_by_side as bench
import zoo
from zoo.training.loop import Loop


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
    bench.main(__doc__, memory, analyses)
