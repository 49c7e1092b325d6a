"""Records the episodes that a policy plays as a dataset."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.envs.checks.contract import as_metric
from zoo.envs.description import EnvDescription
from zoo.envs.independence import for_playing
from zoo.envs.wrappers.monitor import final_masks
from zoo.errors import ZooError
from zoo.global_rng import seeded_globals
from zoo.policies.evaluation import Options, bounded, drawing_from, episodes_per_env, report_cut
from zoo.policies.heads import Head
from zoo.policies.locating import label
from zoo.policies.provenance import env_checksums
from zoo.policies.threads import one_thread
from zoo.process_state import let_others_run
from zoo.protocols.capabilities import (
    ACTIVE,
    GAME_OVER,
    IDLE_ROWS,
    LIFE_LOST,
    RAW_RETURN,
    UNWRAPPED_RETURN,
)
from zoo.protocols.dataset import Dataset
from zoo.protocols.masks import ACTION_MASK
from zoo.protocols.policy import Player, Policy
from zoo.spaces import as_arrays, join, leaves, select, stack, within_bounds

Array = NDArray[Any]
TOTALS = UNWRAPPED_RETURN, RAW_RETURN  # the keys of an info that may hold the return so far


class EpisodeRecorder:
    """Collects the interleaved steps of many episodes, and sorts them into a dataset."""

    def __init__(self) -> None:
        self._columns: dict[str, list[tuple[Array, Any]]] = {}

    def add(self, episodes: Array, **columns: Any) -> None:
        """Store rows under their episode numbers. The arrays are not copied.

        The column "totals" is (step, TOTALS), with NaN where an info lacks that key.
        """
        for name, rows in columns.items():
            self._columns.setdefault(name, []).append((episodes, rows))

    def dataset(self, env: EnvDescription) -> Dataset:
        if "rewards" not in self._columns:
            raise ZooError("No step was played, so there is no dataset to save.")
        episodes = join([numbers for numbers, _ in self._columns["rewards"]])
        columns = {"lengths": np.unique(episodes, return_counts=True)[1]}
        for name in list(self._columns):
            episodes, rows = (join(part) for part in zip(*self._columns.pop(name), strict=True))
            columns[name] = select(rows, episodes.argsort(kind="stable"))
        if "totals" in columns:
            starts = columns["lengths"].cumsum()[:-1]
            parts = np.split(columns["rewards"], starts), np.split(columns.pop("totals"), starts)
            columns["raw_rewards"] = np.concatenate(list(map(_raw_rewards, *parts)))
        settings = env.recorded_settings()
        if env.wrapping.opponent:
            settings["opponent"] = label(env.wrapping.opponent)
        fields: Any = columns | {"env": env.name, "env_settings": settings}
        fields |= {"env_checksums": env_checksums(env), "is_team": bool(env.team_size)}
        return Dataset(env.observation_space, env.action_space, **fields)


def _raw_rewards(rewards: Array, totals: Array) -> Array:
    """Return one episode's rewards, such that they add up to what `zoo eval` reports for it."""
    unwrapped, reported = totals.T
    rewards, total = rewards.copy(), 0.0
    if not np.isnan(unwrapped).all():
        for step, known in enumerate(unwrapped):
            if not np.isnan(known):
                rewards[step] = known - total
            total += rewards[step]
    only_sums_up = np.isnan(reported[:-1]).all() and np.isclose(
        reported[-1], rewards.sum(), 1e-9, 1e-9
    )
    if np.isnan(reported[-1]) or only_sums_up:
        return rewards
    # The env keeps a score of its own, which is earned in the steps that report it.
    steps, rewards = np.flatnonzero(~np.isnan(reported)), np.zeros(len(rewards))
    rewards[steps] = np.diff(reported[steps], prepend=0)
    return rewards


def _totals(info: dict[str, Any], ended: Array, is_team: bool) -> Array:
    """Return the totals in a vector env's info, (env, TOTALS), with NaN for those that it lacks."""
    totals = np.full((len(ended), len(TOTALS)), np.nan)
    for source, envs in ((info, ~ended), (info.get("final_info", {}), ended)):
        for column, key in enumerate(TOTALS):
            if key in source and not (is_team and key == RAW_RETURN):  # a mean over the players
                rows = np.flatnonzero(envs & source.get(f"_{key}", True))
                totals[rows, column] = [as_total(source[key][row]) for row in rows]
    return totals


def as_total(value: object) -> float:
    """Return the value of one of TOTALS as a number. None and NaN say that there is none yet."""
    return as_metric(value, "return so far")


def record_episodes(policy: Policy, env: EnvDescription, options: Options) -> Dataset:
    """Play as `zoo.evaluate` does, and return every step. Each player of a team has an episode."""
    env = for_playing(env, options.episodes)
    limited, limit = bounded(env, options.max_steps, policy._episode_limit)
    recorder = EpisodeRecorder()
    remaining = episodes_per_env(limited, options.episodes)
    rng = np.random.default_rng(options.seed)
    env_seed = int(rng.integers(2**30))
    with (
        seeded_globals(env_seed),
        closing(limited.make_vec(len(remaining))) as vector,
        one_thread(),
        drawing_from(rng, policy),
    ):
        observations, info = vector.reset(seed=env_seed)
        player, size = Player(policy, vector.num_envs), env.team_size or 1
        episode_ids = np.arange(vector.num_envs) * 2**32  # each env's current episode
        has_idle_rows = env.team_size or vector.metadata.get(IDLE_ROWS)
        active = info[ACTIVE] if has_idle_rows else np.ones(vector.num_envs, bool)
        is_open = np.zeros(vector.num_envs, bool)  # from a row's action to its next turn or its end
        while remaining.any():
            live = np.repeat(remaining > 0, size) & active
            masks = info[ACTION_MASK].astype(bool) if env.has_masks else None
            actions, log_probs = _draw(player.observe(observations, masks, active), observations)
            ids, is_open = episode_ids[live], is_open | live
            recorder.add(
                ids, observations=select(observations, live), actions=select(actions, live)
            )
            if log_probs is not None:
                recorder.add(ids, log_probabilities=log_probs[live])
            actions = within_bounds(vector.single_action_space, actions)
            observations, rewards, terminated, truncated, info = vector.step(actions)
            active = info[ACTIVE] if has_idle_rows else active
            ended = (terminated | truncated) & is_open
            done, totals = (
                ended | (is_open & active),
                _totals(info, terminated | truncated, size > 1),
            )
            outcome = {
                "rewards": rewards.astype(float),
                "terminations": terminated,
                "totals": totals,
            }
            recorder.add(episode_ids[done], **select(outcome, done))
            player.forget(terminated | truncated | info.get(LIFE_LOST, False))
            if masks is not None:
                recorder.add(ids, action_masks=masks[live])
                recorder.add(episode_ids[ended], action_masks=final_masks(info, masks.shape)[ended])
            if ended.any():
                final = stack(vector.single_observation_space, info["final_obs"][ended])
                recorder.add(episode_ids[ended], observations=final)
            episode_ids, is_open = episode_ids + ended, is_open & ~done
            games_over = info[GAME_OVER][::size] if env.team_size else ended
            remaining = remaining - (games_over & (remaining > 0))
            let_others_run()
    data = recorder.dataset(env)
    cut = ~data.terminated & (data.lengths == limit) & (limited is not env)
    if not options.max_steps:
        report_cut(int(cut.sum()), limit)
    return replace(data, cut=cut)


def _draw(policy: Policy, observations: Any) -> tuple[Any, Array | None]:
    """Return actions in the policy's default mode, and their log-probabilities if known."""
    if isinstance(policy, Head):
        actions = policy.draw(observations)
        return actions, policy.log_probabilities(observations, actions)
    before = policy.rng.bit_generator.state
    actions = as_arrays(policy.action_space, policy.act(observations, policy.deterministic))
    if not policy.deterministic:
        return actions, policy.log_probabilities(observations, actions)
    arrays = [part for _, part in leaves(policy.action_space, actions)]
    is_countable = all(part.dtype.kind in "biu" for part in arrays)
    is_certain = is_countable and policy.rng.bit_generator.state == before
    return actions, np.zeros(len(arrays[0])) if is_certain else None
