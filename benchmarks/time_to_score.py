"""Seconds until a policy first reaches a score: zoo's presets against rl-zoo3's.

The clock runs from building the envs and the agent, in a process that has imported and run both
libraries once. It stands still while the policy is scored.
"""

import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

import side_by_side as bench
import zoo
from zoo.training.run import Run

EPISODES, LONGEST = 64, 120  # in a score, and seconds before a run is given up
# Snake's is a length of 20, less the 3 that it starts with and the 3 that dying costs.
SCORES = {"CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -200, "snake": 14}
# From rl-baselines3-zoo's hyperparams/. It has none for snake, which gets SB3's defaults.
PRESETS = {
    ("a2c", "CartPole-v1"): {"envs": 8, "steps": 500_000},
    ("ppo", "CartPole-v1"): {
        **{"envs": 8, "steps": 100_000, "n_steps": 32, "batch_size": 256, "n_epochs": 20},
        **{"gae_lambda": 0.8, "gamma": 0.98},
        **{"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    },
    ("a2c", "Acrobot-v1"): {"envs": 16, "steps": 500_000, "normalize": True},
    ("ppo", "Acrobot-v1"): {
        **{"envs": 16, "steps": 1_000_000, "normalize": True},
        **{"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
    },
    ("ddpg", "Pendulum-v1"): {
        **{"envs": 1, "steps": 20_000, "gamma": 0.98, "buffer_size": 200_000},
        **{"learning_starts": 10_000, "action_noise": NormalActionNoise(np.zeros(1), [0.1])},
    },
    ("a2c", "snake"): {"envs": 8, "steps": 10**9},
}


class Over(Exception):
    """Ends a run, with its time."""


class Referee:
    """Scores a policy whenever its training has gone on for 8% longer."""

    def __init__(self, env: str, longest: float) -> None:
        self.envs, self.score, self.longest = zoo.make_vec(env, EPISODES), SCORES[env], longest
        self.started, self.due = perf_counter(), 0.1

    def look(self, act) -> None:
        if (took := perf_counter() - self.started) < self.due:
            return
        if self.mean_return(act) >= self.score:
            raise Over(took)
        if took > self.longest:
            raise Over(math.inf)
        self.started, self.due = perf_counter() - took, 1.08 * took

    def mean_return(self, act) -> float:
        seen, returns = self.envs.reset(seed=10**6)[0], np.zeros(EPISODES)
        going = np.ones(EPISODES, bool)
        while going.any():
            seen, rewards, terminated, truncated, _ = self.envs.step(act(seen))
            returns += going * rewards
            going &= ~(terminated | truncated)
        return returns.mean()


def ours(agent: str, env: str, seed: int, referee: Referee, settings: dict | None = None) -> None:
    iterate = Run.iterate

    def watched(run: Run, progress: float):
        figures = iterate(run, progress)
        referee.look(partial(run.agent.policy.act, deterministic=True))
        return figures

    with patch.object(Run, "iterate", watched), tempfile.TemporaryDirectory() as out:
        given = {"run.evaluations": 0, "run.threads": 1, "run.device": "cpu", **(settings or {})}
        zoo.train(agent, env, seed=seed, settings=given, out=Path(out, "run"), progress=False)


def theirs(agent: str, env: str, seed: int, referee: Referee) -> None:
    torch.set_num_threads(1)
    given = dict(PRESETS[agent, env])
    envs, steps = (
        make_vec_env(partial(bench.plain_env, env), given.pop("envs"), seed),
        given.pop("steps"),
    )
    if normalized := given.pop("normalize", False):
        envs = VecNormalize(envs)
    model = getattr(sb3, agent.upper())("MlpPolicy", envs, seed=seed, device="cpu", **given)

    def act(seen):
        return model.predict(envs.normalize_obs(seen) if normalized else seen, deterministic=True)[
            0
        ]

    model.learn(steps, ConvertCallback(lambda *names: referee.look(act) or True))


@cache
def warm_up(train, agent: str, env: str) -> None:
    with suppress(Over):
        train(agent, env, 0, Referee(env, 0))


def seconds(train, agent: str, env: str, seed: int) -> float:
    warm_up(train, agent, env)
    try:
        train(agent, env, seed, Referee(env, LONGEST))
    except Over as over:
        return over.args[0]
    return math.inf


def _spread(times: list[float]) -> str:
    return bench.spread(times, "{:.1f}", " s").replace("inf s", "never").replace("inf", "never")


def _whole_command(agent: str, env: str, sb3_loop: float) -> bench.Row:
    """zoo's command runs to its budget. SB3 only has to start, and to reach the score."""
    with tempfile.TemporaryDirectory() as scratch:
        walls = [bench.zoo("train", agent, env, "--seed", s, cwd=scratch)["wall"] for s in range(3)]
    started = perf_counter()
    start = f"import stable_baselines3 as sb3; sb3.{agent.upper()}('MlpPolicy', '{env}')"
    subprocess.run([sys.executable, "-c", start], check=True, stderr=subprocess.DEVNULL)
    rival = perf_counter() - started + sb3_loop
    name, lead = f"`zoo train {agent} {env}`: the whole command", rival / statistics.median(walls)
    return name, _spread(walls), f"SB3, from its start to that score: {rival:.1f} s", f"{lead:.1f}x"


def rows() -> Iterator[bench.Row]:
    """Each run has one core, and two run at a time."""
    with ProcessPoolExecutor(2, get_context("spawn")) as cores:
        for agent, env in PRESETS:
            runs = [
                [cores.submit(seconds, f, agent, env, s) for s in range(5)] for f in (ours, theirs)
            ]
            mine, rivals = ([run.result() for run in side] for side in runs)
            median = statistics.median(rivals)
            ratio = min(median, LONGEST) / statistics.median(mine)
            goal = "a length of 20" if env == "snake" else SCORES[env]
            lead = f"{'over ' * math.isinf(median)}{ratio:.1f}x"
            name, rival = f"{agent.upper()} on {env}: time to {goal}", f"SB3: {_spread(rivals)}"
            yield name, _spread(mine), rival, lead
            if env != "snake":  # whose whole command has a row of its own
                yield _whole_command(agent, env, median)
