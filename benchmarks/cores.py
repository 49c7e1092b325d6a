"""Steps/s on the CPU with 1, 2, 4, 8 and 16 cores, and whether the weights are the same.

Each run has a long budget, and stops at the fourth row of losses in its log. It is timed from the
first, which leaves out what it costs to start.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import side_by_side as bench
import zoo

RUNS = [("a2c", "snake", "400M"), ("ppo", "Hopper-v5", "3M"), ("a2c", "atari/pong", "800k")]
CORES = [count for count in (1, 2, 4, 8, 16) if count <= bench.CORES]
ROWS = 4


class Measured(NamedTuple):
    speed: float
    workers: int
    weights: bytes


def measure(agent: str, env: str, steps: str, cores: int) -> Measured:
    rows = []

    def goes_on(row: dict[str, Any]) -> bool:
        if row["kind"] == "update":
            rows.append(row)
        return len(rows) < ROWS

    settings = {"run.threads": cores, "run.evaluations": 0, "run.device": "cpu"}
    with tempfile.TemporaryDirectory() as scratch:
        options = {"out": Path(scratch, "run"), "callback": goes_on, "progress": False}
        run = zoo.train(agent, env, steps=steps, settings=settings, **options)
        weights = Path(run["run"], "last.safetensors").read_bytes()
    speed = (rows[-1]["steps"] - rows[0]["steps"]) / (rows[-1]["seconds"] - rows[0]["seconds"])
    return Measured(speed, run["workers"], weights)


def main() -> None:
    print(bench.machine())
    bench.header("Run", *map(str, CORES), "Workers", "Same weights")
    for agent, env, steps in RUNS:
        runs = [measure(agent, env, steps, cores) for cores in CORES]
        speeds = [f"{run.speed:,.0f} ({run.speed / runs[0].speed:.1f}x)" for run in runs]
        workers = ", ".join(str(run.workers) for run in runs)
        is_same = len({run.weights for run in runs}) == 1
        bench.row(f"`{agent} {env}`", *speeds, workers, "yes" if is_same else "no")


if __name__ == "__main__":
    main()
