"""Soccer's players, and the memory that its transitions take. Prints Markdown tables."""

import tempfile
from pathlib import Path

import numpy as np

import side_by_side as bench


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
    opponents = "random", "weak", "strong", "presser"
    bench.header("Won, drawn, lost (%)", *(f"Against `{name}`" for name in opponents))
    for name in ("ddpg-soccer", "presser", "strong", "weak"):
        results = (outcomes(name, opponent) for opponent in opponents)
        bench.row(f"`{name}`", *(", ".join(f"{x:.1f}" for x in result) for result in results))


if __name__ == "__main__":
    print(bench.machine())
    players()
    with tempfile.TemporaryDirectory() as scratch:
        memory(Path(scratch))
