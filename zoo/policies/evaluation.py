"""Scoring a policy over many episodes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from zoo.envs.builder import EnvDescription
from zoo.envs.config import EnvLike
from zoo.envs.global_rng import seeded_globals
from zoo.envs.monitor import Episodes, Monitor
from zoo.envs.sharing import one_at_a_time_if_shared
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.heads import Head
from zoo.policies.importing import Importer
from zoo.policies.loading import policy_and_env
from zoo.policies.locating import WeightsLike
from zoo.policies.opponents import opponent_label
from zoo.policies.threads import one_thread
from zoo.protocols.policy import ENDLESS_LIMIT, Policy
from zoo.settings.model import Count, Seed, Settings, validate
from zoo.settings.sections import env_section
from zoo.storage.files import StrPath
from zoo.terminal import counted

FINAL_SEEDS = 2**32  # the seeds of training and of its evaluations are below this

log = logging.getLogger("zoo")


class Options(Settings):
    episodes: Count = Field(ge=1)
    seed: Seed
    max_steps: Count | None = Field(ge=1)


@takes_imports
def evaluate(
    env: EnvLike | None = None,
    weights: WeightsLike = None,
    *,
    opponent: WeightsLike = None,
    head: str | None = None,
    episodes: int | str = 100,
    seed: int = 0,
    deterministic: bool | None = None,
    max_steps: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    imports: Imports = (),
    trust_pickle: bool = False,
    **importer_options: StrPath | None,
) -> dict[str, Any]:
    """Play `episodes` and give what `zoo eval --json` prints."""
    options = validate(Options, {"episodes": episodes, "seed": seed, "max_steps": max_steps})
    importer = Importer(trust_pickle, importer_options)
    changes = env_section(settings) | importer.opponent_setting(opponent)
    policy, described = policy_and_env(weights, env, changes, importer, head)
    described = one_at_a_time_if_shared(described, options.episodes)
    limited, limit = bounded(described, options.max_steps, policy._episode_limit)
    mode = policy.deterministic if deterministic is None else deterministic
    names, rows = play_episodes(policy, limited, options.episodes, options.seed, mode)
    at_limit = count_lasting(rows, limit)
    return {
        "env": described.name,
        "opponent": opponent_label(described, opponent),
        "episodes": len(rows),
        "deterministic": mode,
        "head": policy.name if isinstance(policy, Head) else None,
        "seed": options.seed,
        "max_steps": limit,
        "at_max_steps": at_limit,
        "cut": 0 if limited is described else at_limit,
        "metrics": summaries(names, rows),
    }


def final_seed(run_seed: int) -> int:
    """Return the seed of episodes that played no part in a run's training or choice of weights."""
    return FINAL_SEEDS + run_seed % 2**62


def bounded(
    env: EnvDescription, max_steps: int | None, fallback: int = ENDLESS_LIMIT
) -> tuple[EnvDescription, int | None]:
    """Return an env whose episodes are sure to end, and its step limit if it has one.

    `fallback` is the limit for an env that might never end an episode. If no limit had to be
    added, the env is the very one that was given.
    """
    if not (env.time_limit or max_steps or env.metadata.get("episodes_end")):
        max_steps = fallback
    if max_steps and not (env.time_limit and env.time_limit <= max_steps):
        return env.with_time_limit(max_steps), max_steps
    return env, env.time_limit


def count_lasting(rows: Episodes, limit: int | None) -> int:
    """Count the episodes that lasted to `limit` steps."""
    return int((rows[:, 1] == limit).sum())


def report_cut(count: int, limit: int | None) -> None:
    if count:
        log.warning("The limit of %s steps cut %s short.", f"{limit:,}", counted(count, "episode"))


def shares(env: EnvDescription, episodes: int, workers: bool = False) -> NDArray[np.int64]:
    """How many episodes each env plays. Taking the first ones to end would favour short ones."""
    most = 256 if env.is_batched and not workers else 16
    n = 1 if env.one_at_a_time else min(episodes, most)
    return (episodes + np.arange(n)) // n


def play_episodes(
    policy: Policy,
    env: EnvDescription,
    episodes: int,
    seed: int,
    deterministic: bool,
    workers: bool = False,
    on_step: Callable[[], None] = lambda: None,
) -> tuple[Sequence[str], Episodes]:
    """The metrics' names and a row for each episode."""
    n = len(remaining := shares(env, episodes, workers))
    played: list[Episodes] = []

    def keep(envs: NDArray[np.intp], rows: Episodes) -> None:
        wanted = remaining[envs] > 0
        remaining[envs[wanted]] -= 1
        played.append(rows[wanted])

    # Env i is seeded with the env seed plus i, so seeds 0 and 1 as they are would share most games.
    policy.rng = np.random.default_rng(seed)
    env_seed = int(policy.rng.integers(2**30))
    with seeded_globals(env_seed), closing(env.make_vec(n, workers)) as vector, one_thread():
        monitor = Monitor(vector, env_seed)
        monitor.on_episodes, monitor.on_step = keep, on_step
        while remaining.any():
            monitor.step(policy.act(monitor.observation, deterministic))
    return monitor.metrics, np.concatenate(played)


def summaries(names: Sequence[str], rows: Episodes) -> dict[str, dict[str, Any]]:
    columns = zip(names, rows.T, strict=True)
    return {name: summarise(column, may_be_rate=name != "steps") for name, column in columns}


def summarise(values: NDArray[np.float64], may_be_rate: bool = True) -> dict[str, Any]:
    """Mean, sample deviation and 95% interval of the mean, over the episodes that have a value.

    The interval is Student's, or Wilson's for zeros and ones, where a clean sweep proves less than
    a deviation of 0 suggests.
    """
    from scipy.special import ndtri, stdtrit  # slow to import, and `play` has a window to open

    values = values[~np.isnan(values)]
    n = len(values)
    if n < 2:
        return {"mean": float(values[0]) if n else None, "std": None, "ci95": None, "count": n}
    mean, std = float(values.mean()), float(values.std(ddof=1))
    if may_be_rate and np.isin(values, (0, 1)).all():
        k = ndtri(0.975) ** 2 / n
        centre, reach = (mean + k / 2) / (1 + k), np.sqrt(k * (mean - mean**2 + k / 4)) / (1 + k)
        interval = np.clip([centre - reach, centre + reach], 0, 1).round(12)
    else:
        interval = mean + np.array([-1, 1]) * stdtrit(n - 1, 0.975) * std / np.sqrt(n)
    return {"mean": mean, "std": std, "ci95": interval.tolist(), "count": n}
