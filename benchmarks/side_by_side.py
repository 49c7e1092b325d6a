"""What the benchmarks share: zoo run as a user runs it, and a report of figures and targets."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import gymnasium
import psutil
import torch

from zoo import make

ROOT = Path(__file__).resolve().parents[1]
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


class Server:
    """A process that prints a line once it is warm, and then its steps/s at each line of input."""

    def __init__(self, python: object, script: str, case: dict[str, Any], **options: Any) -> None:
        self.command = [str(python), str(ROOT / "benchmarks" / script), json.dumps(case)]
        self.options = options
        self.last_words = ""  # what it printed after the end of its input

    def __enter__(self) -> Self:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(self.command, **pipes, **self.options)
        self._answer()
        return self

    def __exit__(self, *error: object) -> None:
        self.last_words = self.process.communicate()[0].strip()

    def rate(self) -> float:
        print(file=self.process.stdin, flush=True)
        return float(self._answer())

    def _answer(self) -> str:
        if not (answer := self.process.stdout.readline()):
            raise SystemExit(f"Failed: {' '.join(self.command)}")
        return answer


def variables(checkout: Path) -> dict[str, str]:
    """The environment in which Python imports zoo and the example plugin from `checkout`."""
    folders = (checkout / name for name in ("", "envs", "plugins", "examples/zoo-catch"))
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def zoo_server(arguments: dict[str, Any], checkout: Path = ROOT) -> Server:
    """A server for `zoo.train(**arguments)`, whose last words are its backend."""
    return Server(sys.executable, "zoo_server.py", arguments, env=variables(checkout))


def in_turns(mine: Server, theirs: Server, turns: int) -> tuple[list[float], list[float]]:
    """Each server's steps/s. They alternate, as a machine's speed drifts."""
    with mine, theirs:
        pairs = [(mine.rate(), theirs.rate()) for _ in range(turns)]
    return [own for own, _ in pairs], [other for _, other in pairs]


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


def compared(name: str, zoo_rates: list[float], peer_rates: list[float], peer: str) -> Row:
    ratios = [mine / rival for mine, rival in zip(zoo_rates, peer_rates, strict=True)]
    theirs = f"{peer}: {spread(peer_rates)}"
    return name, spread(zoo_rates), theirs, spread(ratios, "{:.2f}", "x")


def line(cells: tuple) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def row(*cells: object) -> None:
    print(line(cells), flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def report(rows: Iterable[Row]) -> None:
    """Print rows of the main table as they are measured."""
    print(machine())
    header("Figure", "zoo", "Peer", "zoo's lead")
    for cells in rows:
        row(*cells)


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
