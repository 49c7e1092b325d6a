"""Writes the tables of docs/results.md from a folder that sweeps/standard-tasks.toml has filled.

The rows of runs that the folder lacks stay as they are.
"""

import argparse
import re
import statistics
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import side_by_side as bench
from zoo.results.records import Record, find
from zoo.results.scores import EPISODES, Score

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
SEEDS = 3
# From rl-baselines3-zoo's benchmark.md.
PUBLISHED = {
    "LunarLander-v3": {"ppo": 242, "dqn": 154},
    "BipedalWalker-v3": {"ppo": 213, "sac": 298, "td3": 306},
    "Hopper-v5": {"ppo": 2410, "sac": 2326, "td3": 3606},
    "HalfCheetah-v5": {"ppo": 5819, "sac": 9535, "td3": 9656},
    "Walker2d-v5": {"ppo": 3479, "sac": 3863, "td3": 4718},
    "Ant-v5": {"ppo": 1327, "sac": 4616, "td3": 5813},
}
# From the hyperparams/ of rl-baselines3-zoo 2.9.2.
SB3_PRESETS = {
    ("LunarLander-v3", "ppo"): {
        **{"envs": 16, "steps": 1_000_000, "n_steps": 1024, "n_epochs": 4},
        **{"gae_lambda": 0.98, "gamma": 0.999, "ent_coef": 0.01},
    },
    ("LunarLander-v3", "dqn"): {
        **{"steps": 100_000, "learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000},
        **{"learning_starts": 0, "target_update_interval": 250, "gradient_steps": -1},
        **{"exploration_fraction": 0.12, "exploration_final_eps": 0.1},
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    ("HalfCheetah-v5", "ppo"): {
        **{"steps": 1_000_000, "normalize": True, "n_steps": 512, "n_epochs": 20, "gamma": 0.98},
        **{"learning_rate": 2.0633e-5, "ent_coef": 0.000401762, "clip_range": 0.1},
        **{"gae_lambda": 0.92, "max_grad_norm": 0.8, "vf_coef": 0.58096},
        "policy_kwargs": {
            **{"log_std_init": -2, "ortho_init": False},
            **{"activation_fn": torch.nn.ReLU, "net_arch": [256, 256]},
        },
    },
    ("HalfCheetah-v5", "sac"): {"steps": 1_000_000, "learning_starts": 10_000},
}
Pairing = tuple[str, str]  # an env and an agent


def finished(folder: Path) -> dict[Pairing, list[Record]]:
    """The runs of each pairing that has all of its seeds, in their order."""
    runs = defaultdict(list)
    for record in map(Record.read, find([folder])):
        if Score.stored(record.folder):
            runs[record.env, record.agent].append(record)
    return {pairing: records for pairing, records in runs.items() if len(records) == SEEDS}


def scores(records: list[Record]) -> list[float]:
    return [Score.stored(record.folder).metrics["return"] for record in records]


def seconds(records: list[Record]) -> float:
    return statistics.median(record.duration[1] for record in records)


def result_cells(env: str, agent: str, records: list[Record]) -> tuple[str, ...]:
    return (
        f"`{records[0].about['preset']}`",
        f"{records[0].settings['run']['steps'] / 1e6:g}M",
        f"{seconds(records):.0f} s",
        " / ".join(f"{score:,.0f}" for score in scores(records)),
        f"**{statistics.median(scores(records)):,.0f}**",
        f"{PUBLISHED[env][agent]:,}" if agent in PUBLISHED[env] else "",
    )


def sb3_cells(env: str, agent: str, records: list[Record]) -> tuple[str, ...]:
    """Train SB3 on one core for as long as zoo took, and score its last weights."""
    torch.set_num_threads(1)
    preset, deadline = dict(SB3_PRESETS[env, agent]), perf_counter() + seconds(records)
    envs, steps = make_vec_env(env, preset.pop("envs", 1), seed=0), preset.pop("steps")
    scoring = make_vec_env(env, 10, seed=10**6)
    if preset.pop("normalize", False):
        envs = VecNormalize(envs, gamma=preset["gamma"])
        scoring = VecNormalize(scoring, training=False, norm_reward=False)
        scoring.obs_rms = envs.obs_rms
    model = getattr(sb3, agent.upper())("MlpPolicy", envs, seed=0, device="cpu", **preset)
    model.learn(steps, ConvertCallback(lambda *names: perf_counter() < deadline))
    return (
        f"{seconds(records):.0f} s",
        f"{statistics.median(scores(records)):,.0f}",
        f"{evaluate_policy(model, scoring, EPISODES)[0]:,.0f}",
        f"{model.num_timesteps:,} of {steps:,}",
    )


def write(third_heading: str, measured: dict[Pairing, tuple[str, ...]]) -> None:
    """Put the rows into the table whose third column has that heading."""
    page = PAGE.read_text(encoding="utf-8")
    table = re.search(rf"^\| Task \| Agent \| {third_heading} .*\n.*\n((?:\|.*\n)*)", page, re.M)
    rows = {tuple(re.findall(r"[\w-]+", line)[:2]): line for line in table[1].splitlines()}
    for (env, agent), cells in measured.items():
        rows[env, agent] = bench.line((env, f"`{agent}`", *cells))
    order = [(env, agent) for env in PUBLISHED for agent in ("ppo", "dqn", "sac", "td3")]
    body = "".join(f"{rows[pairing]}\n" for pairing in order if pairing in rows)
    PAGE.write_text(page[: table.start(1)] + body + page[table.end(1) :], encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sb3", action="store_true", help="train SB3 too, for up to 10 minutes")
    options = parser.parse_args()
    runs = finished(options.folder)
    write("Preset", {pairing: result_cells(*pairing, each) for pairing, each in runs.items()})
    if options.sb3:
        with ProcessPoolExecutor(2, get_context("spawn")) as cores:
            jobs = {p: cores.submit(sb3_cells, *p, runs[p]) for p in runs if p in SB3_PRESETS}
        write("Time", {pairing: job.result() for pairing, job in jobs.items()})
