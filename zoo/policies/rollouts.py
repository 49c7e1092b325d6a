"""Playing episodes and keeping them, as a dataset."""

from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.envs.builder import EnvDescription
from zoo.envs.global_rng import seeded_globals
from zoo.envs.sharing import one_at_a_time_if_shared
from zoo.errors import ZooError
from zoo.policies.evaluation import Options, bounded, report_cut, shares
from zoo.policies.heads import Head, within_bounds
from zoo.policies.locating import label
from zoo.policies.threads import one_thread
from zoo.protocols.dataset import Dataset
from zoo.protocols.policy import Policy
from zoo.spaces import join, select, stack

Array = NDArray[Any]


class Logbook:
    """Takes rows of many episodes as they come, and sorts them out at the end."""

    def __init__(self) -> None:
        self._columns: dict[str, list[tuple[Array, Any]]] = {}

    def add(self, episodes: Array, **columns: Any) -> None:
        """It keeps the batches that it is given, so give it copies."""
        for name, rows in columns.items():
            self._columns.setdefault(name, []).append((episodes, rows))

    def dataset(self, env: EnvDescription) -> Dataset:
        if "rewards" not in self._columns:
            raise ZooError("No step was played, so there is nothing to keep.")
        columns = {"lengths": np.bincount(join([e for e, _ in self._columns["rewards"]]))}
        for name in list(self._columns):
            episodes, rows = (join(part) for part in zip(*self._columns.pop(name), strict=True))
            columns[name] = select(rows, episodes.argsort(kind="stable"))
        settings = env.recorded_settings()
        if env.wrapping.opponent:  # the episodes are those of a game against it
            settings["opponent"] = label(env.wrapping.opponent)
        given: Any = columns | {"env": env.name, "env_settings": settings}
        return Dataset(env.observation_space, env.action_space, **given)


def record_episodes(policy: Policy, env: EnvDescription, options: Options) -> Dataset:
    """Play as `zoo.evaluate` does, and return every step."""
    env = one_at_a_time_if_shared(env, options.episodes)
    limited, limit = bounded(env, options.max_steps, policy._episode_limit)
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
    data = book.dataset(env)
    if limited is not env and not options.max_steps:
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
