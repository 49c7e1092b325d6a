"""Masks, memory and games, each with no setting but the one that turns it on."""

import os
from pathlib import Path

import gymnasium
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env

import side_by_side as bench
import speed
from zoo.storage.metrics_log import read_metrics

SEEDS = range(3)
WITH_TASKS = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "tests")}
LSTM, NO_VELOCITIES = "--set=agent.recurrent=lstm", "--set=env.wrappers=tasks:NoVelocities"
SPREAD = "mpe2.simple_spread_v4:parallel_env"


def scored(env: str, weights: object, episodes: int) -> dict:
    words = "eval", env, "--weights", weights, "--episodes", episodes, "--import=tasks"
    return bench.zoo(*words, env=WITH_TASKS)["metrics"]["return"]


def learned(out: Path, env: str, *words: str, episodes: int = 100) -> None:
    runs = [
        bench.zoo("train", "ppo", env, *words, "--seed", s, "--out", out / str(s), env=WITH_TASKS)
        for s in SEEDS
    ]
    scores = sorted((scored(env, run["run"], episodes) for run in runs), key=lambda s: s["mean"])
    bench.row(
        f"`{' '.join([env, *words])}`",
        bench.spread([run["wall"] for run in runs], unit=" s"),
        bench.spread([score["mean"] for score in scores], "{:.3g}"),
        "{:.3g} to {:.3g}".format(*scores[len(scores) // 2]["ci95"]),
    )


def masks(out: Path) -> None:
    for name, words in ("with masks", []), ("without", ["--set=env.action_masks=false"]):
        steps = []
        for seed in SEEDS:
            often = "--set=run.evaluations=50", "--set=run.eval_episodes=100", "--time=1m"
            folder = out / f"{name}-{seed}"
            bench.zoo("train", "ppo", "Taxi-v4", *words, *often, "--seed", seed, "--out", folder)
            rows = [row for row in read_metrics(folder) if row["kind"] == "evaluation"]
            reached = (row["steps"] for row in rows if row["metrics"]["return"] >= 7)
            steps.append(next(reached, float("inf")))
        bench.row(f"Taxi-v4 {name}: steps to a return of 7", bench.spread(steps))


def memory(out: Path) -> None:
    learned(out / "maze", "tasks:TMaze", LSTM, "--time=15s")
    learned(out / "pole", "CartPole-v1", NO_VELOCITIES, LSTM, "--time=30s")


def recurrent_speed(out: Path) -> None:
    """Both have 32 of Gymnasium's own envs, and for actor and critic each an LSTM and 64x64."""

    def cart_pole() -> gymnasium.Env:
        return gymnasium.make("CartPole-v1")

    layers = {"lstm_hidden_size": 64, "net_arch": [64, 64]}
    matched = {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "policy_kwargs": layers}
    model = RecurrentPPO("MlpLstmPolicy", make_vec_env(cart_pole, 32), device="cpu", **matched)
    theirs, settings = speed.at_its_best([model], 400), {"agent.recurrent": "lstm"}
    turns = [(speed.in_a_run("ppo", cart_pole, settings, speed.rate), theirs()) for _ in SEEDS]
    bench.row(*bench.compared("Recurrent PPO: steps/s", *zip(*turns, strict=True), "sb3-contrib"))


def team(out: Path) -> None:
    learned(out, SPREAD, episodes=300)
    random = scored(SPREAD, "random", 300)
    bench.row(
        "Random play", "", f"{random['mean']:.3g}", "{:.3g} to {:.3g}".format(*random["ci95"])
    )


def roles(out: Path) -> None:
    """Each role meets random others."""
    for game in "simple_tag_v4", "simple_adversary_v3":
        env, names = f"mpe2.{game}:parallel_env", ["return/adversary", "return/agent"]
        runs = [
            bench.zoo("train", "ppo", env, "--seed", s, "--out", out / f"{game}-{s}") for s in SEEDS
        ]
        *trained, random = (
            bench.zoo("eval", env, "--weights", weights, "--episodes", 300)["metrics"]
            for weights in [*(run["run"] for run in runs), "random"]
        )
        for name in names:
            scores = sorted((each[name] for each in trained), key=lambda score: score["mean"])
            bench.row(
                f"{game}, `{name}`",
                bench.spread([run["wall"] for run in runs], unit=" s"),
                bench.spread([score["mean"] for score in scores], "{:.3g}"),
                "{:.3g} to {:.3g}".format(*scores[len(scores) // 2]["ci95"]),
                "random: {:.3g} ({:.3g} to {:.3g})".format(
                    random[name]["mean"], *random[name]["ci95"]
                ),
            )


if __name__ == "__main__":
    bench.main(__doc__, masks, memory, recurrent_speed, team, roles)
