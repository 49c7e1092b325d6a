"""Plays every policy against every other, from both sides, and rates them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from zoo.envs.description import EnvDescription, WorkersLike
from zoo.envs.games.seats import OUTCOMES
from zoo.envs.independence import for_playing
from zoo.envs.wrappers.monitor import Episodes
from zoo.policies.evaluation import bounded, count_at_limit, play_episodes, report_cut
from zoo.policies.opponents import with_opponent
from zoo.policies.ratings import ratings
from zoo.protocols.policy import Policy


def play_match(
    game: EnvDescription,
    players: tuple[Policy, Policy],
    episodes: int,
    seed: int,
    workers: WorkersLike = False,
    on_step: Callable[[], None] = lambda: None,
) -> tuple[list[int], Episodes]:
    """Play `episodes` from each side. Return the first player's wins, draws and losses, and rows.

    With one seed, both sides have the same starts.
    """
    counts, played = [], []
    for policy, opponent in players, players[::-1]:
        deterministic = policy.deterministic and not game.takes_turns  # like its opponent
        seated = with_opponent(game, opponent)
        names, rows = play_episodes(policy, seated, episodes, seed, deterministic, workers, on_step)
        counts.append(rows[:, [names.index(name) for name in OUTCOMES]].sum(0).astype(int))
        played.append(rows)
    return (counts[0] + counts[1][::-1]).tolist(), np.concatenate(played)


def round_robin(
    game: EnvDescription, players: Sequence[Policy], labels: Sequence[str], episodes: int, seed: int
) -> dict[str, Any]:
    limits = [player._max_copies for player in players if player._max_copies]
    game = for_playing(replace(game, max_copies=min(limits, default=None)), episodes)
    limited, limit = bounded(game, None, max(player._episode_limit for player in players))
    cut = 0
    wins, draws = np.zeros((2, len(players), len(players)), int)
    for (i, first), (j, second) in combinations(enumerate(players), 2):
        (won, drawn, lost), rows = play_match(limited, (first, second), episodes // 2, seed)
        wins[[i, j], [j, i]] += won, lost
        draws[[i, j], [j, i]] += drawn
        cut += 0 if limited is game else count_at_limit(rows, limit)
    report_cut(cut, limit)

    rated, intervals = ratings(wins, draws, np.random.default_rng(seed))
    order = np.argsort(-rated, kind="stable")
    return {
        "env": game.name,
        "episodes": episodes,
        "seed": seed,
        "cut": cut,
        "players": [
            {
                "name": labels[i],
                "rating": float(rated[i]),
                "ci95": intervals[i].tolist(),
                "wins": int(wins[i].sum()),
                "draws": int(draws[i].sum()),
                "losses": int(wins[:, i].sum()),
            }
            for i in order
        ],
        "wins": wins[np.ix_(order, order)].tolist(),
        "draws": draws[np.ix_(order, order)].tolist(),
    }
