"""How well snake's preset and its shipped weights play, and how soon the window opens."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import side_by_side as bench

FIRST_FRAME = """
import os, sys, pygame
pygame.display.flip = lambda: os._exit(0)
sys.argv = ["zoo", "play", "snake"]
from zoo.cli.main import main
main()
"""


def _scores(*words: object) -> dict:
    return bench.zoo("eval", "snake", "--episodes", 1000, *words)["metrics"]


def default_run() -> Iterator[bench.Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(seed)) for seed in range(5)]
        runs = [bench.zoo("train", "a2c", "snake", "--seed", f.name, "--out", f) for f in folders]
        scores = [_scores("--weights", folder) for folder in folders]
    memory = [run["memory"] for run in runs]
    figures = {
        "time of the whole command": ([run["wall"] for run in runs], "{:.0f}", " s"),
        "wins": ([100 * score["win"]["mean"] for score in scores], "{:.1f}", "%"),
        "length": ([score["length"]["mean"] for score in scores], "{:.1f}"),
        "memory at half time": ([own[len(own) // 2] for own in memory], "{:.0f}", " MB"),
        "peak memory": ([max(own) for own in memory], "{:.0f}", " MB"),
    }
    for name, figure in figures.items():
        yield f"`zoo train a2c snake`: {name}", bench.spread(*figure), "", ""


def shipped() -> Iterator[bench.Row]:
    for size in (10, 8, 12, 20):
        scores = _scores("--seed", 1, "--set", f"env.size={size}")
        (low, high), wins = scores["win"]["ci95"], scores["win"]["mean"]
        figure = f"wins {wins:.1%} ({low:.1%} to {high:.1%}), length {scores['length']['mean']:.1f}"
        if wins:
            figure += f", {scores['steps_to_win']['mean']:,.0f} steps a win"
        yield f"`a2c-snake` on {size}x{size}", figure, "", ""


def start() -> Iterator[bench.Row]:
    def seconds(code: str) -> float:
        started = perf_counter()
        environment = os.environ | {"SDL_VIDEODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        subprocess.run([sys.executable, "-c", code], env=environment, check=True)
        return perf_counter() - started

    seconds(FIRST_FRAME)
    turns = [(seconds(FIRST_FRAME), seconds("import os, torch; os._exit(0)")) for _ in range(7)]
    later = bench.spread([frame - torch for frame, torch in turns], "{:.2f}", " s")
    torch = statistics.median(torch for _, torch in turns)
    yield "`zoo play snake`: first frame", f"{later} after `import torch`'s {torch:.2f} s", "", ""
