"""Steps/s against RLtools, the JAX libraries and zoo 0.1.0, which `make bench` installs."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import side_by_side as bench
import speed

ENVIRONMENTS = bench.ROOT / ".venv"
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
# RLtools' defaults: Adam at a constant rate, and separate networks of two ReLU layers.
LIKE_RLTOOLS = {
    "agent.hidden": [64, 64],
    "agent.activation": "relu",
    "agent.learning_rate": 1e-3,
    "agent.schedule": "constant",
    "agent.mirror": "off",
}
PPO_LIKE_RLTOOLS = LIKE_RLTOOLS | {
    "run.envs": 4,
    "agent.n_steps": 1024,
    "agent.n_epochs": 2,
    "agent.batch_size": 256,
    "agent.gamma": 0.9,
    "agent.ent_coef": 0.0,
    "agent.log_std_init": 0.0,
    "agent.optimizer": "adam",
    "agent.max_grad_norm": 0.0,
    "agent.shared_trunk": False,
    "agent.normalize_observations": True,
    "agent.normalize_advantage": True,
    "agent.normalize_rewards": False,
}
RLTOOLS_PPO = {
    "N_ENVIRONMENTS": 4,
    "ON_POLICY_RUNNER_STEPS_PER_ENV": 1024,
    "N_EPOCHS": 2,
    "BATCH_SIZE": 256,
    "GAMMA": 0.9,
    "ACTION_ENTROPY_COEFFICIENT": 0.0,
    "INITIAL_ACTION_STD": 1.0,
    "NORMALIZE_OBSERVATIONS": True,
}
SAC_LIKE_RLTOOLS = LIKE_RLTOOLS | {
    "run.envs": 1,
    "agent.batch_size": 100,
    "agent.gradient_steps": 1,
    "agent.policy_delay": 1,
    "agent.n_steps": 1,
    "agent.tau": 0.005,
    "agent.temperature": 0.5,
    "agent.learning_starts": 100,
    "agent.buffer_size": 100_000,
    "agent.normalize_observations": False,
}
RLTOOLS_SAC = {"ACTOR_BATCH_SIZE": 100, "CRITIC_BATCH_SIZE": 100, "REPLAY_BUFFER_CAP": 100_000}
RLTOOLS_CASES = {
    "PPO on Pendulum-v1, RLtools' settings": (
        {"agent": "ppo", "steps": "30M", "settings": PPO_LIKE_RLTOOLS},
        {"agent": "PPO", "steps": 100 * 4096, **RLTOOLS_PPO},
    ),
    "SAC on Pendulum-v1, RLtools' settings": (
        {"agent": "sac", "steps": "400k", "settings": SAC_LIKE_RLTOOLS},
        {"agent": "SAC", "steps": 4000, **RLTOOLS_SAC},
    ),
}
RELEASE_CASES = {
    "A2C on snake": ("a2c", "snake"),
    "DDPG on Pendulum-v1": ("ddpg", "Pendulum-v1"),
    "PPO on Hopper-v5": ("ppo", "Hopper-v5", "--preset=continuous", "--time=8s"),
    "PPO on LunarLander-v3": ("ppo", "LunarLander-v3", "--preset=discrete", "--time=8s"),
}


def peer_server(case: dict) -> bench.Server:
    return bench.Server(ENVIRONMENTS / "peers/bin/python", "peer_server.py", case)


def rltools() -> Iterator[bench.Row]:
    for name, (mine, theirs) in RLTOOLS_CASES.items():
        ours = bench.zoo_server({"env": "Pendulum-v1", "preset": "none", **mine})
        rates = bench.in_turns(ours, peer_server({"library": "RLtools", **theirs}), TURNS)
        figure, own, *others = bench.compared(f"{name}: steps/s", *rates, "RLtools")
        yield figure, f"{own}, {ours.last_words}", *others


def jax() -> Iterator[bench.Row]:
    for name, ((agent, env, settings, preset), case) in JAX_CASES.items():
        with peer_server(case) as peer:

            def in_turns(advance: speed.Advance, peer=peer) -> list[tuple[float, float]]:
                return [(peer.rate(), speed.rate(advance)) for _ in range(TURNS)]

            rival, mine = zip(*speed.in_a_run(agent, env, settings, in_turns, preset), strict=True)
        yield bench.compared(f"{name}: steps/s", mine, rival, case["library"])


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
        yield bench.compared(f"{name}: steps/s", *zip(*turns, strict=True), "zoo 0.1.0")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rltools, jax, release)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    bench.report(row for name in parser.parse_args().only for row in parts[name]())
