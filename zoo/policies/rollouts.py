"""Playing episodes and keeping them, as a dataset."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from zoo.dataset import Dataset
from zoo.envs.global_rng import seeded_globals
from zoo.envs.recipe import EnvLike, Recipe
from zoo.envs.spaces import join, select, stack
from zoo.errors import ZooError
from zoo.policies.base import Policy
from zoo.policies.evaluation import Options, bounded, report_cut, shares
from zoo.policies.foreign import Foreign, WeightsLike
from zoo.policies.heads import Head, within_bounds
from zoo.policies.loading import label, pair
from zoo.policies.threads import one_thread
from zoo.settings.model import validate
from zoo.settings.sections import env_section
from zoo.storage.files import StrPath

Array = NDArray[Any]


class Logbook:
    """Takes rows of many episodes as they come, and sorts them out at the end."""

    def __init__(self) -> None:
        self._columns: dict[str, list[tuple[Array, Any]]] = {}

    def add(self, episodes: Array, **columns: Any) -> None:
        """It keeps the batches that it is given, so give it copies."""
        for name, rows in columns.items():
            self._columns.setdefault(name, []).append((episodes, rows))

    def dataset(self, recipe: Recipe, observations: Space[Any], actions: Space[Any]) -> Dataset:
        if "rewards" not in self._columns:
            raise ZooError("No step was played, so there is nothing to keep.")
        columns = {"lengths": np.bincount(join([e for e, _ in self._columns["rewards"]]))}
        for name in list(self._columns):
            episodes, rows = (join(part) for part in zip(*self._columns.pop(name), strict=True))
            columns[name] = select(rows, episodes.argsort(kind="stable"))
        settings = recipe.resolved().own_settings()
        if recipe.seats("opponent") and (rival := recipe.settings.get("opponent")):
            settings["opponent"] = label(rival)  # the episodes are those of a game against it
        given: Any = columns | {"env": recipe.name, "env_settings": settings}
        return Dataset(observations, actions, **given)


def rollouts(
    env: EnvLike | None = None,
    weights: WeightsLike = None,
    *,
    head: str | None = None,
    human: bool = False,
    opponent: WeightsLike = None,
    episodes: int | str = 100,
    seed: int = 0,
    max_steps: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    trust_pickle: bool = False,
    vec_normalize: StrPath | None = None,
) -> Dataset:
    """Play as `zoo.evaluate` does, or with `human` in a window, and give every step."""
    options = validate(Options, {"episodes": episodes, "seed": seed, "max_steps": max_steps})
    foreign = Foreign(trust_pickle, vec_normalize)
    changes = env_section(settings) | foreign.seated(opponent)
    if human:
        from zoo.show.by_hand import log_by_hand  # pygame loads only for a window

        return log_by_hand(env, weights, head, changes, options)
    policy, recipe = pair(weights, env, changes, foreign, head)
    limited, limit = bounded(recipe, options.max_steps, policy._episode_limit)
    book = Logbook()
    remaining = shares(limited, options.episodes)
    numbers = remaining.cumsum() - remaining  # of the episode that each env is in
    policy.rng = np.random.default_rng(options.seed)
    env_seed = int(policy.rng.integers(2**30))
    with seeded_globals(env_seed), closing(limited.make_vec(len(numbers))) as vector, one_thread():
        spaces = vector.single_observation_space, vector.single_action_space
        seen, _ = vector.reset(seed=env_seed)
        while (live := remaining > 0).any():
            actions, known = _draw(policy, seen)
            book.add(numbers[live], observations=select(seen, live), actions=actions[live])
            if known is not None:
                book.add(numbers[live], log_probabilities=known[live])
            seen, rewards, over, cut, info = vector.step(within_bounds(spaces[1], actions))
            book.add(numbers[live], rewards=rewards[live].astype(float), terminations=over[live])
            if (ended := (over | cut) & live).any():
                book.add(numbers[ended], observations=stack(spaces[0], info["final_obs"][ended]))
                numbers, remaining = numbers + ended, remaining - ended
    data = book.dataset(recipe, *spaces)
    if limited is not recipe and not options.max_steps:
        report_cut(int((data.lengths == limit).sum()), limit)
    return data


def _draw(policy: Policy, observations: Any) -> tuple[Array, Array | None]:
    """Actions in the policy's own manner, and their log-probabilities if those are known."""
    if isinstance(policy, Head):
        actions = policy.draw(observations)
        return actions, policy.log_probabilities(observations, actions)
    before = policy.rng.bit_generator.state
    actions = np.asarray(policy.act(observations, policy.deterministic))
    if not policy.deterministic:
        return actions, policy.log_probabilities(observations, actions)
    certain = actions.dtype.kind in "biu" and policy.rng.bit_generator.state == before
    return actions, np.zeros(len(actions)) if certain else None
