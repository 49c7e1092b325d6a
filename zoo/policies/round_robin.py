"""Plays every policy against every other, from both sides, and rates them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from zoo.envs.description import EnvDescription
from zoo.envs.games.seats import OUTCOMES
from zoo.envs.independence import for_playing
from zoo.policies.evaluation import bounded, count_at_limit, play_episodes, report_cut
from zoo.policies.opponents import with_opponent
from zoo.policies.ratings import ratings
from zoo.protocols.policy import Policy


def round_robin(
    game: EnvDescription, players: Sequence[Policy], labels: Sequence[str], episodes: int, seed: int
) -> dict[str, Any]:
    limits = [player._max_copies for player in players if player._max_copies]
    game = for_playing(replace(game, max_copies=min(limits, default=None)), episodes)
    limited, limit = bounded(game, None, max(player._episode_limit for player in players))
    cut = 0
    wins, draws = np.zeros((2, len(players), len(players)), int)
    for (i, first), (j, second) in permutations(enumerate(players), 2):
        seated = with_opponent(limited, second)
        # With one seed throughout, both halves of a pairing have the same starts.
        deterministic = first.deterministic and not game.takes_turns  # like its opponent
        names, rows = play_episodes(first, seated, episodes // 2, seed, deterministic)
        won, drawn, lost = (int(rows[:, names.index(name)].sum()) for name in OUTCOMES)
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
