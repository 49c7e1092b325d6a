"""Steps/s against the JAX libraries and against zoo 0.1.0, which `make bench` installs."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import side_by_side as bench
import speed

ENVIRONMENTS = Path(__file__).parents[1] / ".venv"
TURNS = 7
WIDE = {"run.envs": 1, "agent.hidden": [256, 256], "agent.batch_size": 256}
JAX_CASES = {
    "PPO on CartPole-v1, its preset": (
        ("ppo", "CartPole-v1", {}, None),
        {"library": "rejax", "steps": 409_600}
        | {"num_envs": 64, "num_steps": 16, "num_epochs": 3, "num_minibatches": 1},
    ),
    "PPO on CartPole-v1, the fallback": (
        ("ppo", "CartPole-v1", {}, "discrete"),
        {"library": "rejax", "steps": 307_200}
        | {"num_envs": 32, "num_steps": 64, "num_epochs": 4, "num_minibatches": 8},
    ),
    "TD3 on HalfCheetah-v5, 256x256": (
        ("td3", "HalfCheetah-v5", WIDE | {"agent.learning_starts": 300}, "none"),
        {"library": "SBX", "agent": "TD3", "steps": 400},
    ),
    "SAC on HalfCheetah-v5, 256x256": (
        ("sac", "HalfCheetah-v5", WIDE | {"agent.learning_starts": 300}, "none"),
        {"library": "SBX", "agent": "SAC", "steps": 300},
    ),
}
RELEASE_CASES = {
    "A2C on snake": ("a2c", "snake"),
    "DDPG on Pendulum-v1": ("ddpg", "Pendulum-v1"),
    "PPO on Hopper-v5": ("ppo", "Hopper-v5", "--preset=continuous", "--time=8s"),
    "PPO on LunarLander-v3": ("ppo", "LunarLander-v3", "--preset=discrete", "--time=8s"),
}


def jax() -> Iterator[bench.Row]:
    server = ENVIRONMENTS / "peers/bin/python", Path(__file__).with_name("peer_server.py")
    for name, ((agent, env, settings, preset), case) in JAX_CASES.items():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*server, json.dumps(case)], **pipes) as peer:

            def theirs(peer: subprocess.Popen = peer) -> float:
                print(file=peer.stdin, flush=True)
                return float(peer.stdout.readline())

            def in_turns(advance: speed.Advance) -> list[tuple[float, float]]:
                return [(theirs(), speed.rate(advance)) for _ in range(TURNS)]

            rival, mine = zip(*speed.in_a_run(agent, env, settings, in_turns, preset), strict=True)
        yield speed.compared(f"{name}: steps/s", mine, rival, case["library"])


def steps_per_second(*words: str, **variables: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        options = "--set=run.evaluations=0", "--device=cpu", "--out", Path(scratch, "run")
        run = bench.zoo("train", *words, *options, env=os.environ | variables, cwd=scratch)
    return run["steps_per_second"]


def release() -> Iterator[bench.Row]:
    old = {"PYTHONPATH": str(ENVIRONMENTS / "release")}
    for name, words in RELEASE_CASES.items():
        steps_per_second(*words[:2], "--steps=2k", **old)  # which fills its cache of kernels
        turns = [(steps_per_second(*words), steps_per_second(*words, **old)) for _ in range(3)]
        yield speed.compared(f"{name}: steps/s", *zip(*turns, strict=True), "zoo 0.1.0")
