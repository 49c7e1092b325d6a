"""Benchmarks offline RL and GAIL, and prints Markdown tables. It reuses the runs in `--out`."""

import argparse
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import side_by_side as bench

EPISODES = {"snake": 200}  # evaluation episodes, for envs that do not use 100


def trained(out: Path, *flags: object) -> Path:
    if not (out / "curve.png").exists():
        bench.zoo("train", *flags, "--out", out)
    return out


def logged(out: Path, env: str, *flags: object) -> Path:
    if not out.exists():
        bench.zoo("collect", env, *flags, "--out", out)
    return out


def score(env: str, weights: object, *flags: object) -> float:
    arguments = "--weights", weights, "--episodes", EPISODES.get(env, 100), "--seed", 1000, *flags
    metrics = bench.zoo("eval", env, *arguments)["metrics"]
    return metrics.get("length", metrics["return"])["mean"]


def learners(
    folder: Path,
    seeds: list[int],
    env: str,
    teacher: object,
    head: str,
    episodes: int,
    *agents: str,
) -> None:
    """Print a row for each agent, which may include flags. Each seed gets its own dataset."""
    name, behavior = f"{env}-{Path(str(teacher)).name}", ("--head", head) if head else ()

    def data(seed: int) -> Path:
        arguments = "--weights", teacher, *behavior, "--episodes", episodes, "--seed", seed
        return logged(folder / f"data-{name}-{head.replace(':', '')}-{seed}", env, *arguments)

    def trial(agent: str, seed: int) -> tuple[float, float]:
        first, *flags = agent.split()
        out = folder / "-".join([first, name, *(f.rpartition("=")[2] for f in flags), str(seed)])
        trained(out, first, env, "--data", data(seed), "--seed", seed, *flags)
        return score(env, out), bench.zoo("info", out)["seconds"]

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(data, seeds))
        behavior_score = score(env, teacher, *behavior)
        results = pool.map(lambda job: trial(*job), product(agents, seeds))
        for agent in agents:
            scores, seconds = zip(*(next(results) for _ in seeds), strict=True)
            source = f"{episodes} episodes of `{Path(str(teacher)).name}` {head}".strip()
            cells = (
                f"{behavior_score:.0f}",
                f"`{agent}`",
                ", ".join(f"{each:.0f}" for each in scores),
            )
            bench.row(env, source, *cells, f"{max(seconds):.0f} s")


def cartpole(folder: Path, seeds: list[int]) -> None:
    teacher = trained(folder / "a2c", "a2c", "CartPole-v1")
    learners(folder, seeds, "CartPole-v1", teacher, "epsilon:0.3", 200, "bcq", "cql")


def snake(folder: Path, seeds: list[int]) -> None:
    learners(folder, seeds, "snake", "a2c-snake", "", 400, "bc")


def pendulum(folder: Path, seeds: list[int]) -> None:
    teacher = trained(folder / "ddpg", "ddpg", "Pendulum-v1")
    learners(folder, seeds, "Pendulum-v1", teacher, "gaussian:2", 200, "td3bc")


def gail(folder: Path, seeds: list[int]) -> None:
    teacher = trained(folder / "ddpg", "ddpg", "Pendulum-v1")
    for demonstrator in (teacher, "random"):
        learners(folder, seeds, "Pendulum-v1", demonstrator, "", 50, "gail")


def ranking(folder: Path, seeds: list[int]) -> None:
    """Rank nine candidates on 10 steps of 6x6 snake, against 4,000 true episodes of each."""

    def trial(seed: int) -> dict:
        arguments = "--weights=greedy", "--head=epsilon:0.5", "--episodes=4000", "--datasets=2"
        small = "--set=env.size=6", "--set=env.time_limit=10"
        data = logged(folder / f"short-{seed}", "snake", *arguments, *small, "--seed", seed)
        grid = [f"--agent={agent}" for agent in ("bc", "bcq", "cql")]
        grid += [f"--head={head}" for head in ("epsilon:0.1", "epsilon:0.6", "softmax:0.5")]
        out = folder / f"candidates-{seed}"
        grid += ["--dataset-id=0", "--steps=3k", "--holdout=0"]
        bench.zoo("candidates", data, *grid, "--seed", seed, "--out", out)
        arguments = (
            "--candidates",
            out,
            "--truth",
            "--episodes=4000",
            "--gamma=0.99",
            "--seed",
            seed,
        )
        return bench.zoo("ope", data, "--dataset-id=1", *arguments)["estimators"]

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(trial, seeds))
    bench.header("Estimator", "Spearman", "Root of the squared error", "Regret@1")
    for name in results[0]:
        metrics = [
            (r[name]["spearman"], r[name]["squared_error"] ** 0.5, r[name]["regret"]["1"])
            for r in results
        ]
        bench.row(
            name, *(", ".join(f"{x:.2f}" for x in column) for column in zip(*metrics, strict=True))
        )


def scaling(folder: Path, seeds: list[int]) -> None:
    """Time whole commands on random Pendulum play, with a small, fixed number of updates."""
    rows: dict[str, list[str]] = {}
    for episodes in (500, 5000):
        data, out = folder / f"scale-{episodes}", folder / f"scale-{episodes}-candidates"
        for name, *flags in (
            ("collect", "Pendulum-v1", "--weights=random", "--episodes", episodes, "--out", data),
            ("candidates", data, "--agent=td3bc", "--head=gaussian:1", "--steps=200", "--out", out),
            ("ope", data, "--candidates", out, "--steps=200"),
        ):
            run = bench.zoo(name, *flags)
            rows.setdefault(name, []).append(f"{run['wall']:.0f} s, {max(run['memory']):.0f} MB")
        shutil.rmtree(data)
        shutil.rmtree(out)
    bench.header("Command", "100,000 steps", "A million")
    for name, cells in rows.items():
        bench.row(f"`{name}`", *cells)


if __name__ == "__main__":
    learning = cartpole, snake, pendulum, gail
    parts = {function.__name__: function for function in (*learning, ranking, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--out", type=Path, help="a folder in which to keep the runs")
    options = parser.parse_args()
    print(bench.machine())
    if any(parts[name] in learning for name in options.only):
        bench.header("Env", "Data", "Its score", "Agent", "Score of each seed", "Longest fit")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            parts[name](options.out or Path(scratch), options.seeds)
