"""Soccer's players, and the memory that its transitions take. Prints Markdown tables."""

import argparse
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import side_by_side as bench
import zoo
from zoo.results.records import Record, find

OPPONENTS = "random", "weak", "strong", "presser"
RELEASE, FORMER = "72fddbf", ("ddpg-soccer", "a2c-soccer", "sil-soccer")  # 0.2.0 and its players


def memory(folder: Path) -> None:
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


def former_players(folder: Path) -> list[Path]:
    """Write the players that 0.2.0 shipped, which no run has met since."""
    files = [folder / f"{name}.safetensors" for name in FORMER]
    for file in files:
        file.write_bytes(subprocess.check_output(["git", "show", f"{RELEASE}:weights/{file.name}"]))
    return files


def outcomes(weights: str | Path, opponent: str | Path) -> list[float]:
    """Wins, draws and losses in per cent, over 1,000 games."""
    metrics = zoo.evaluate("soccer", weights, opponent=opponent, episodes=1000)["metrics"]
    return [100 * metrics[name]["mean"] for name in ("win", "draw", "loss")]


def players() -> None:
    bench.header("Won, drawn, lost (%)", *(f"Against `{name}`" for name in OPPONENTS))
    for name in ("ddpg-soccer", "presser", "strong", "weak"):
        results = (outcomes(name, opponent) for opponent in OPPONENTS)
        bench.row(f"`{name}`", *(", ".join(f"{x:.1f}" for x in result) for result in results))


def points(weights: Path, opponent: Path) -> float:
    won, drawn, _ = outcomes(weights, opponent)
    return won + drawn / 2


def agents(folder: Path, former: list[Path]) -> None:
    """Each seed in a sweep's folder: its wins against scripts, and its points against networks."""
    runs = defaultdict(list)
    for record in map(Record.read, find([folder])):
        runs[record.agent].append(record)
    columns = *(f"`{name}`" for name in OPPONENTS), *(f"0.2.0's `{name}`" for name in FORMER)
    bench.header("Agent", "Steps", "Time", *columns)
    for agent, records in runs.items():
        steps = records[0].settings["run"]["steps"]
        seconds = statistics.median(record.duration[1] for record in records)
        wins = (
            " / ".join(f"{outcomes(record.folder, opponent)[0]:.0f}" for record in records)
            for opponent in OPPONENTS
        )
        taken = (
            " / ".join(f"{points(record.folder, opponent):.0f}" for record in records)
            for opponent in former
        )
        bench.row(f"`{agent}`", f"{steps / 1e6:g}M", f"{seconds:.0f} s", *wins, *taken)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, nargs="?", help="score the runs in this folder instead")
    sweep = parser.parse_args().sweep
    print(bench.machine())
    with tempfile.TemporaryDirectory() as scratch:
        if sweep:
            agents(sweep, former_players(Path(scratch)))
        else:
            players()
            memory(Path(scratch))
