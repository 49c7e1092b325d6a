"""`tournament`: every policy against every other, from both sides."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from pydantic import Field

from zoo.envs.recipe import EnvLike, Recipe
from zoo.errors import ZooError
from zoo.games.joint import OUTCOMES, is_two_player
from zoo.games.ratings import ratings
from zoo.policies.base import Policy
from zoo.policies.evaluation import bounded, count_lasting, play_episodes, report_cut
from zoo.policies.foreign import Foreign
from zoo.policies.loading import label, opponent
from zoo.settings.model import Count, Seed, Settings, validate
from zoo.settings.sections import env_section
from zoo.show.heat_map import heat_map
from zoo.storage.figures import figure_path
from zoo.storage.files import StrPath


class Options(Settings):
    episodes: Count = Field(ge=2, multiple_of=2)
    """Games for each pair, half from each side."""
    seed: Seed


def tournament(
    env: EnvLike,
    weights: Sequence[StrPath | Policy],
    *,
    episodes: int | str = 200,
    seed: int = 0,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    trust_pickle: bool = False,
) -> dict[str, Any]:
    """Play `episodes` for each pair, and give what `zoo tournament --json` prints.

    The env has its default settings under `settings`. A heat map is drawn to `out`, if given.
    """
    options = validate(Options, {"episodes": episodes, "seed": seed})
    plot = None if out is None else figure_path(out)
    unlimited = Recipe.of(env, env_section(settings))
    players = _players(unlimited, weights, Foreign(trust_pickle))
    recipe, limit = bounded(unlimited, None, max(player._episode_limit for player in players))

    cut = 0
    wins, draws = np.zeros((2, len(players), len(players)), int)
    for (i, first), (j, second) in permutations(enumerate(players), 2):
        seated = recipe.updated({"opponent": second})
        # With one seed throughout, both halves of a pairing have the same starts.
        names, rows = play_episodes(first, seated, options.episodes // 2, seed, first.deterministic)
        won, drawn, lost = (int(rows[:, names.index(name)].sum()) for name in OUTCOMES)
        wins[[i, j], [j, i]] += won, lost
        draws[[i, j], [j, i]] += drawn
        cut += 0 if recipe is unlimited else count_lasting(rows, limit)
    report_cut(cut, limit)

    rated, intervals = ratings(wins, draws, np.random.default_rng(seed))
    order = np.argsort(-rated, kind="stable")
    result = {
        "env": recipe.name,
        "episodes": options.episodes,
        "seed": seed,
        "cut": cut,
        "players": [
            {
                "name": label(weights[i]),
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
    return result | {"plot": plot and str(heat_map(result, plot))}


def _players(recipe: Recipe, weights: Sequence[StrPath | Policy], foreign: Foreign) -> list[Policy]:
    with recipe.make() as env:
        if not is_two_player(env):
            raise ZooError(f"{recipe.name} has one player. Compare policies on it with `zoo eval`.")
        spaces = env.observation_space, env.action_space
    if isinstance(weights, str) or len(weights) < 2:
        raise ZooError("A tournament needs at least two players. `zoo list weights` has some.")
    if "opponent" in recipe.settings:
        raise ZooError("In a tournament the players are each other's opponents. Drop env.opponent.")
    return [opponent(foreign.seated(each)["opponent"], recipe, *spaces) for each in weights]
