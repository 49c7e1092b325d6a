"""Steps/s on the CPU and on CUDA, for small dense networks and for convolutional ones."""

import tempfile
from pathlib import Path

import side_by_side as bench

RUNS = [
    ("a2c", "snake"),
    ("a2c", "CartPole-v1"),
    ("ppo", "soccer"),
    ("ddpg", "Pendulum-v1", "--steps=1M"),
    ("ddpg", "soccer"),
    ("a2c", "snake", "--set=env.observation=board"),
    ("ppo", "atari/pong", "--preset=standard"),
]

if __name__ == "__main__":
    print(bench.machine())
    bench.header("`zoo train`", "CPU", "CUDA", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for index, words in enumerate(RUNS):
            speeds = []
            for device in ("cpu", "cuda"):
                given = "--device", device, "--time=12s", "--out", Path(scratch, f"{index}{device}")
                run = bench.zoo("train", *words, *given, "--set=run.evaluations=0")
                speeds.append(run["steps_per_second"])
            figures = *(f"{speed:,.0f}" for speed in speeds), f"{speeds[1] / speeds[0]:.1f}x"
            bench.row(f"`{' '.join(words)}`", *figures)
