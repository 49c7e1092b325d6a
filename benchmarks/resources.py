"""What a default run does beside a busy process, on a fresh install, and over time."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import side_by_side as bench
import speed
from zoo.storage.metrics_log import read_metrics

BUSY_CASES = {
    "A2C on snake": ("a2c", "snake"),
    "DDPG on Pendulum-v1": ("ddpg", "Pendulum-v1"),
    "PPO on LunarLander-v3": ("ppo", "LunarLander-v3"),
    "A2C on Pong": ("a2c", "atari/pong"),
}
FIRST_RUNS = [("a2c", "snake"), ("ppo", "CartPole-v1"), ("ddpg", "soccer")]
EVALUATED = [("ppo", "CartPole-v1"), ("ddpg", "Pendulum-v1"), ("a2c", "snake"), ("ppo", "Taxi-v4")]
LONG_RUNS = [("a2c", "snake", "100M"), ("ddpg", "Pendulum-v1", "160k")]


def busy() -> Iterator[bench.Row]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            for name, (agent, env) in BUSY_CASES.items():
                turns = [
                    [
                        speed.in_a_run(agent, env, each, speed.rate)
                        for each in ({}, {"run.threads": 1})
                    ]
                    for _ in range(3)
                ]
                name = f"{name} beside a busy process: steps/s"
                yield bench.compared(name, *zip(*turns, strict=True), "one thread")
        finally:
            other.kill()


def compiling() -> Iterator[bench.Row]:
    for agent, env in FIRST_RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            words = "train", agent, env, "--steps=20k", "--set=run.evaluations=0"
            fresh = os.environ | {"NUMBA_CACHE_DIR": scratch}
            first, second = (bench.zoo(*words, env=fresh, cwd=scratch)["wall"] for _ in range(2))
        yield (
            f"`zoo train {agent} {env}`: compiling in the first run",
            f"{first - second:.0f} s",
            "",
            "",
        )


def evaluations() -> Iterator[bench.Row]:
    """An evaluation's row in the log follows that of the update before it."""
    for agent, env in EVALUATED:
        with tempfile.TemporaryDirectory() as scratch:
            wall = bench.zoo("train", agent, env, "--out", Path(scratch, "run"))["wall"]
            rows = read_metrics(Path(scratch, "run"))
        gaps = (b["seconds"] - a["seconds"] for a, b in pairwise(rows) if b["kind"] == "evaluation")
        seconds, loop = sum(gaps), rows[-1]["seconds"]
        cell = f"{seconds / wall:.0%} of the command, {seconds / loop:.0%} of its loop"
        yield f"`zoo train {agent} {env}`: evaluations", cell, "", ""


def memory() -> Iterator[bench.Row]:
    for agent, env, steps in LONG_RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            run = bench.zoo("train", agent, env, "--steps", steps, "--out", Path(scratch, "run"))
        training = run["memory"][-round(run["seconds"]) - 1 : -3]  # the last seconds draw the curve
        early, late = training[len(training) // 5], training[-1]
        name = f"`zoo train {agent} {env} --steps {steps}`: memory at a fifth, and at the end"
        yield name, f"{early:.0f} MB, {late:.0f} MB", "", ""
