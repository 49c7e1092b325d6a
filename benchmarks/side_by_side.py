"""What the benchmarks share: zoo run as a user runs it, and a report of figures and targets."""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import psutil
import torch

from zoo import make

CORES = os.cpu_count()
Row = tuple[str, str, str, str]  # a figure, for zoo and for a peer, and their ratio


def zoo(*words: object, **options: Any) -> dict[str, Any]:
    """The JSON of one command, with its wall time and its resident memory in MB each second."""
    command = [sys.executable, "-m", "zoo", *map(str, words), "--json"]
    started, memory = time.perf_counter(), []
    # A long answer would fill a pipe, which nobody reads until the end.
    with (
        tempfile.TemporaryFile() as answer,
        psutil.Popen(command, stdout=answer, **options) as child,
    ):
        while child.poll() is None:
            if time.perf_counter() - started > len(memory):
                memory.append(child.memory_info().rss / 1e6)
            time.sleep(0.05)
        if child.returncode:
            raise SystemExit(f"Failed: {' '.join(command)}")
        answer.seek(0)
        result = json.load(answer)
    return result | {"wall": time.perf_counter() - started, "memory": memory}


def plain_env(name: str) -> gymnasium.Env:
    """An env without zoo's checks, which a rival library must not be made to pay for."""
    return gymnasium.make(name) if name in gymnasium.registry else make(name).unwrapped


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((x.partition(": ")[2] for x in lines if "model name" in x), platform.processor())
    # A virtual machine gives one name to several generations of a processor.
    name += f" with {torch.backends.cpu.get_cpu_capability()}"
    libraries = ", ".join(f"{n} {version(n)}" for n in ("torch", "stable-baselines3", "gymnasium"))
    return f"{name}, {CORES} cores, Python {platform.python_version()}, {libraries}"


def spread(values: list[float], form: str = "{:,.0f}", unit: str = "") -> str:
    """The median, with the least and the greatest."""
    median, least, most = (form.format(f(values)) for f in (statistics.median, min, max))
    return f"{median}{unit} ({least} to {most})"


def line(cells: tuple) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def row(*cells: object) -> None:
    print(line(cells), flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def main(description: str, *parts: Callable[[Path], None]) -> None:
    """The command line of a script whose parts each take a folder for their runs."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=named, default=list(named))
    parser.add_argument("--out", type=Path, help="a folder in which to keep the runs")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            named[name]((options.out or Path(scratch)) / name)
