"""Soccer's players, and the memory that its transitions take. Prints Markdown tables."""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import side_by_side as bench
from zoo.results.records import Record, find

OPPONENTS = "random", "weak", "strong", "presser"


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


def outcomes(weights: object, opponent: str) -> list[float]:
    """Wins, draws and losses in per cent, over 1,000 games."""
    words = "--weights", weights, "--opponent", opponent, "--episodes", 1000
    metrics = bench.zoo("eval", "soccer", *words)["metrics"]
    return [100 * metrics[name]["mean"] for name in ("win", "draw", "loss")]


def players() -> None:
    bench.header("Won, drawn, lost (%)", *(f"Against `{name}`" for name in OPPONENTS))
    for name in ("ddpg-soccer", "presser", "strong", "weak"):
        results = (outcomes(name, opponent) for opponent in OPPONENTS)
        bench.row(f"`{name}`", *(", ".join(f"{x:.1f}" for x in result) for result in results))


def agents(folder: Path) -> None:
    """The wins of each seed in a sweep's folder."""
    runs = defaultdict(list)
    for record in map(Record.read, find([folder])):
        runs[record.agent].append(record)
    bench.header("Agent", "Steps", "Time", *(f"Against `{name}`" for name in OPPONENTS))
    for agent, records in runs.items():
        steps = records[0].settings["run"]["steps"]
        seconds = statistics.median(record.duration[1] for record in records)
        wins = (
            " / ".join(f"{outcomes(record.folder, opponent)[0]:.0f}" for record in records)
            for opponent in OPPONENTS
        )
        bench.row(f"`{agent}`", f"{steps / 1e6:g}M", f"{seconds:.0f} s", *wins)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, nargs="?", help="score the runs in this folder instead")
    sweep = parser.parse_args().sweep
    print(bench.machine())
    if sweep:
        agents(sweep)
    else:
        players()
        with tempfile.TemporaryDirectory() as scratch:
            memory(Path(scratch))
