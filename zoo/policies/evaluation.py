"""Evaluates a policy over many episodes."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from zoo.envs.config import EnvLike
from zoo.envs.description import EnvDescription, WorkersLike
from zoo.envs.independence import for_playing
from zoo.envs.sources.copies import Borrowed
from zoo.envs.wrappers.monitor import Episodes, Monitor
from zoo.global_rng import seeded_globals
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.heads import Head
from zoo.policies.importing import Importer
from zoo.policies.loading import policy_and_env
from zoo.policies.locating import WeightsLike, env_and_weights
from zoo.policies.opponents import among_its_own, opponent_label
from zoo.policies.roles import ROLE_RETURN, Roles
from zoo.policies.threads import one_thread
from zoo.process_state import let_others_run
from zoo.protocols.capabilities import SUCCESS, metric_names
from zoo.protocols.policy import ENDLESS_LIMIT, Player, Policy
from zoo.settings.model import Count, Seed, Settings, validate
from zoo.settings.sections import env_section
from zoo.storage.files import StrPath
from zoo.terminal import counted

FINAL_SEEDS = 2**32  # the seeds of training and of its evaluations are below this
SIDE_BY_SIDE = 16  # the most copies of a single env that an evaluation opens

log = logging.getLogger("zoo")


class Options(Settings):
    episodes: Count = Field(ge=1)
    seed: Seed
    max_steps: Count | None = Field(ge=1)
    envs: Count | None = Field(default=None, ge=1)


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
    envs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    imports: Imports = (),
    trust_pickle: bool = False,
    **importer_options: StrPath | None,
) -> dict[str, Any]:
    """Play `episodes` and return what `zoo eval --json` prints.

    `envs` is the most copies of the env to open at once. By default it is what training allowed.
    """
    counts = {"episodes": episodes, "max_steps": max_steps, "envs": envs}
    options = validate(Options, counts | {"seed": seed})
    importer = Importer(trust_pickle, importer_options)
    env, weights = env_and_weights(env, weights)
    changes = env_section(settings) | importer.opponent_setting(opponent)
    policy, description = policy_and_env(weights, env, changes, importer, head)
    if options.envs:
        description = replace(description, max_copies=options.envs)
    description = for_playing(description, options.episodes)
    if deterministic is None:
        deterministic = policy.deterministic
    return {
        "env": description.name,
        "opponent": opponent_label(description, opponent),
        "head": head_name(policy),
        **score_policy(policy, description, options, deterministic),
    }


def head_name(policy: Policy) -> str | None:
    policy = next(iter(policy.roles.values())) if isinstance(policy, Roles) else policy
    return policy.name if isinstance(policy, Head) else None


def scored_apart(env: EnvDescription) -> list[str]:
    """Return the roles that each get a score against fixed others. A team has one for all."""
    return env.roles if env.game and not env.game.is_cooperative else []


def metrics_of(env: EnvDescription | None) -> Sequence[str]:
    """Return the names of an env's metrics. Where roles are scored apart, most are the first's."""
    if env is None:
        return metric_names({})
    return (*metric_names(env.metadata), *map(ROLE_RETURN.format, scored_apart(env)))


def score_policy(
    policy: Policy,
    env: EnvDescription,
    options: Options,
    deterministic: bool,
    workers: WorkersLike = False,
    on_step: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Play episodes under a step limit, and return a summary of each metric."""
    limited, limit = bounded(env, options.max_steps, policy._episode_limit)
    names, rows = play_episodes(
        policy, limited, options.episodes, options.seed, deterministic, workers, on_step
    )
    return {
        "episodes": len(rows),
        "deterministic": deterministic,
        "seed": options.seed,
        "max_steps": limit,
        "at_max_steps": count_at_limit(rows, limit),
        "cut": 0 if limited is env else count_at_limit(rows, limit),
        "metrics": summaries(names, rows),
    }


def final_seed(run_seed: int) -> int:
    """Return an evaluation seed that neither training nor the choice of weights has used."""
    return FINAL_SEEDS + run_seed % 2**62


def bounded(
    env: EnvDescription, max_steps: int | None, fallback: int = ENDLESS_LIMIT
) -> tuple[EnvDescription, int | None]:
    """Return an env whose episodes are sure to end, and its step limit if it has one.

    `fallback` is the limit for an env that might never end an episode. If no limit had to be
    added, the result is `env` itself.
    """
    if not (env.time_limit or max_steps or env.metadata.get("episodes_end")):
        max_steps = fallback
    if max_steps and not (env.time_limit and env.time_limit <= max_steps):
        return env.with_time_limit(max_steps), max_steps
    return env, env.time_limit


def count_at_limit(rows: Episodes, limit: int | None) -> int:
    return int((rows[:, 1] == limit).sum())


def report_cut(count: int, limit: int | None) -> None:
    if count:
        log.warning("The limit of %s steps cut %s short.", f"{limit:,}", counted(count, "episode"))


def episodes_per_env(
    env: EnvDescription, episodes: int, workers: WorkersLike = False
) -> NDArray[np.int64]:
    """Give each env a fixed count of episodes. Taking the first to end would favour short ones."""
    n = min(episodes, 256 if env.is_batched and workers is not True else SIDE_BY_SIDE)
    n = min(n, env.max_copies or n)
    return (episodes + np.arange(n)) // n


def copies_to_open(env: EnvDescription, episodes: int, workers: WorkersLike = False) -> int:
    if isinstance(workers, Borrowed):
        return workers.num_envs
    return len(episodes_per_env(env, episodes, workers))


def play_episodes(
    policy: Policy,
    env: EnvDescription,
    episodes: int,
    seed: int,
    deterministic: bool,
    workers: WorkersLike = False,
    on_step: Callable[[], None] = lambda: None,
) -> tuple[Sequence[str], Episodes]:
    """Return the names of the metrics, and their values with shape (episodes, metrics).

    With fewer copies than usual, they take the seeds in rounds, so the episodes start the same.
    """
    if isinstance(policy, Roles):
        given = episodes, seed, deterministic, workers, on_step
        if env.game and env.game.is_cooperative:
            policy, env = among_its_own(policy, env, deterministic)
            return play_episodes(policy, env, *given)
        roles = env.roles or [env.view.role.name]
        by_role = [
            play_episodes(policy.role(each), env.for_role(each), *given)[1] for each in roles
        ]
        returns = [rows[:, :1] for rows in by_role] if env.roles else []
        return metrics_of(env), np.hstack([by_role[0], *returns])
    env = replace(env, is_scored=True)
    counts = episodes_per_env(replace(env, max_copies=None), episodes, workers)
    n = copies_to_open(env, episodes, workers)
    rounds = np.pad(counts, (0, -len(counts) % n)).reshape(-1, n)
    played: list[Episodes] = []

    def keep(envs: NDArray[np.intp], rows: Episodes) -> None:
        wanted = remaining[envs] > 0
        remaining[envs[wanted]] -= 1
        played.append(rows[wanted])

    # Env i gets the env seed plus i, so using `seed` directly would make 0 and 1 share most games.
    rng = np.random.default_rng(seed)
    env_seed = int(rng.integers(2**30))
    with (
        seeded_globals(env_seed),
        closing(env.make_vec(n, workers)) as vector,
        one_thread(),
        drawing_from(rng, policy),
    ):
        for number, remaining in enumerate(rounds):
            monitor = Monitor(vector, env_seed + number * n)
            monitor.on_episodes, monitor.on_step = keep, on_step
            player = Player(policy, monitor.num_envs)
            while remaining.any():
                acting = player.observe(monitor.observation, monitor.action_masks, monitor.active)
                _, _, terminated, truncated, _ = monitor.step(
                    acting.act(monitor.observation, deterministic)
                )
                player.forget(terminated | truncated)
                let_others_run()
    return monitor.metrics, np.concatenate(played)


@contextmanager
def drawing_from(rng: np.random.Generator, policy: Policy) -> Iterator[None]:
    """Let a policy sample with `rng`, and then give it its own generator back."""
    own, policy.rng = policy.rng, rng
    try:
        yield
    finally:
        policy.rng = own


def summaries(names: Sequence[str], rows: Episodes) -> dict[str, dict[str, Any]]:
    return {
        name: summarise(column, may_be_rate=name != "steps")
        for name, column in zip(names, rows.T, strict=True)
        if name != SUCCESS or not np.isnan(column).all()
    }


def summarise(values: NDArray[np.float64], may_be_rate: bool = True) -> dict[str, Any]:
    """Return the mean, sample deviation and 95% interval of the values that are not NaN.

    The interval is Student's. For zeros and ones it is Wilson's, which has a width even if all
    values are equal.
    """
    from scipy.special import ndtri, stdtrit  # importing it would delay the window of `play`

    values = values[~np.isnan(values)]
    n = len(values)
    if n < 2:
        return {"mean": float(values[0]) if n else None, "std": None, "ci95": None, "count": n}
    mean, std = float(values.mean()), float(values.std(ddof=1))
    if may_be_rate and np.isin(values, (0, 1)).all():
        k = ndtri(0.975) ** 2 / n
        centre, radius = (mean + k / 2) / (1 + k), np.sqrt(k * (mean - mean**2 + k / 4)) / (1 + k)
        interval = np.clip([centre - radius, centre + radius], 0, 1).round(12)
    else:
        interval = mean + np.array([-1, 1]) * stdtrit(n - 1, 0.975) * std / np.sqrt(n)
    return {"mean": mean, "std": std, "ci95": interval.tolist(), "count": n}
