"""Trains zoo for a moment at each line of input, and prints its steps/s.

Its one argument is the arguments of `zoo.train`, as JSON. It prints a line when it has warmed up,
and the backend at the end of the input. It uses only the public API, so that it also runs with an
earlier checkout on its path.
"""

import json
import sys
import tempfile
import tomllib
from pathlib import Path
from time import perf_counter
from typing import Any

import zoo

SECONDS = 0.8  # the least that the warm-up and each turn take
SETTINGS = {"run.evaluations": 0, "run.device": "cpu", "run.checkpoint_every": 3600}


class Turns:
    """A callback that holds a run still between its turns. The first turn is the warm-up."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.start: tuple[int, float] | None = None  # the steps and the time

    def __call__(self, row: dict[str, Any]) -> bool:
        if row["kind"] != "update":  # only these rows come between two iterations
            return True
        if self.start is None:
            if row["steps"] >= self.learning_starts():
                self.start = row["steps"], perf_counter()
            return True
        steps, seconds = row["steps"] - self.start[0], perf_counter() - self.start[1]
        if seconds < SECONDS:
            return True
        print(steps / seconds, flush=True)
        goes_on = bool(sys.stdin.readline())
        self.start = row["steps"], perf_counter()
        return goes_on

    def learning_starts(self) -> int:
        config = tomllib.loads((self.folder / "config.toml").read_text(encoding="utf-8"))
        return config["agent"].get("learning_starts", 0)


if __name__ == "__main__":
    case = json.loads(sys.argv[1])
    case["settings"] |= SETTINGS
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        result = zoo.train(**case, out=folder, callback=Turns(folder), progress=False)
    if result["status"] != "stopped":
        raise SystemExit(f"{case['steps']} steps ran out before the last turn. Give it more.")
    print(result["backend"])
