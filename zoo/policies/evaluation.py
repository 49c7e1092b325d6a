"""Scoring a policy over many episodes."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from zoo.envs.global_rng import seeded_globals
from zoo.envs.monitor import Episodes, Monitor
from zoo.envs.recipe import EnvLike, Recipe
from zoo.games.joint import is_two_player
from zoo.policies.base import Policy
from zoo.policies.foreign import Foreign, WeightsLike
from zoo.policies.heads import Head
from zoo.policies.loading import label, pair
from zoo.policies.threads import one_thread
from zoo.settings.model import Count, Seed, Settings, validate
from zoo.settings.sections import env_section
from zoo.storage.files import StrPath

ENDLESS_LIMIT = 10_000  # steps, for an env that might never end an episode


class Options(Settings):
    episodes: Count = Field(ge=1)
    seed: Seed
    max_steps: Count | None = Field(ge=1)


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
    trust_pickle: bool = False,
    vec_normalize: StrPath | None = None,
) -> dict[str, Any]:
    """Play `episodes` and give what `zoo eval --json` prints."""
    options = validate(Options, {"episodes": episodes, "seed": seed, "max_steps": max_steps})
    foreign = Foreign(trust_pickle, vec_normalize)
    changes = env_section(settings) | foreign.seated(opponent)
    policy, recipe = pair(weights, env, changes, foreign, head)
    recipe, limit = bounded(recipe, options.max_steps)
    mode = policy.deterministic if deterministic is None else deterministic
    names, rows = play_episodes(policy, recipe, options.episodes, options.seed, mode)
    return {
        "env": recipe.name,
        "opponent": opponent_label(recipe, opponent),
        "episodes": len(rows),
        "deterministic": mode,
        "head": policy.name if isinstance(policy, Head) else None,
        "seed": options.seed,
        "max_steps": limit,
        "at_max_steps": int((rows[:, names.index("steps")] == limit).sum()),
        "metrics": {name: summarise(column) for name, column in zip(names, rows.T, strict=True)},
    }


def opponent_label(recipe: Recipe, given: WeightsLike) -> str | None:
    with recipe.make() as env:
        two = is_two_player(env)
    return label(given or recipe.opponent()) if two else None


def bounded(recipe: Recipe, max_steps: int | None) -> tuple[Recipe, int | None]:
    """A recipe whose episodes are sure to end, and its step limit if it has one."""
    with recipe.make() as env:
        own = recipe.resolved().settings.get("time_limit") or (
            env.spec and env.spec.max_episode_steps
        )
        if not (own or max_steps or env.metadata.get("episodes_end")):
            max_steps = ENDLESS_LIMIT
    if max_steps and not (own and own <= max_steps):
        return recipe.updated({"time_limit": max_steps}), max_steps
    return recipe, own or None


def shares(recipe: Recipe, episodes: int, workers: bool = False) -> NDArray[np.int64]:
    """How many episodes each env plays. Taking the first ones to end would favour short ones."""
    n = min(episodes, 256 if recipe.is_batched() and not workers else 16)
    return (episodes + np.arange(n)) // n


def play_episodes(
    policy: Policy,
    recipe: Recipe,
    episodes: int,
    seed: int,
    deterministic: bool,
    workers: bool = False,
) -> tuple[Sequence[str], Episodes]:
    """The metrics' names and a row for each episode."""
    n = len(remaining := shares(recipe, episodes, workers))
    played: list[Episodes] = []

    def keep(envs: NDArray[np.intp], rows: Episodes) -> None:
        wanted = remaining[envs] > 0
        remaining[envs[wanted]] -= 1
        played.append(rows[wanted])

    # Env i is seeded with the env seed plus i, so seeds 0 and 1 as they are would share most games.
    policy.rng = np.random.default_rng(seed)
    env_seed = int(policy.rng.integers(2**30))
    with seeded_globals(env_seed), closing(recipe.make_vec(n, workers)) as vector, one_thread():
        env = Monitor(vector, env_seed)
        env.on_episodes = keep
        while remaining.any():
            env.step(policy.act(env.observation, deterministic))
    return env.metrics, np.concatenate(played)


def summarise(values: NDArray[np.float64]) -> dict[str, Any]:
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
    if np.isin(values, (0, 1)).all():
        k = ndtri(0.975) ** 2 / n
        centre, reach = (mean + k / 2) / (1 + k), np.sqrt(k * (mean - mean**2 + k / 4)) / (1 + k)
        interval = np.clip([centre - reach, centre + reach], 0, 1).round(12)
    else:
        interval = mean + np.array([-1, 1]) * stdtrit(n - 1, 0.975) * std / np.sqrt(n)
    return {"mean": mean, "std": std, "ci95": interval.tolist(), "count": n}
