"""`tournament` plays every policy against every other, and reports ratings and a heat map."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from zoo.envs.config import EnvConfig, EnvLike
from zoo.errors import ZooError
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.importing import Importer
from zoo.policies.locating import label
from zoo.policies.opponents import describe, load_opponent
from zoo.policies.round_robin import round_robin
from zoo.protocols.policy import Policy
from zoo.results.heat_map import heat_map
from zoo.settings.model import Count, Seed, Settings, validate
from zoo.settings.sections import env_section
from zoo.storage.figures import figure_path
from zoo.storage.files import StrPath


class Options(Settings):
    episodes: Count = Field(ge=2, multiple_of=2)
    """Games for each pair, half from each side."""
    seed: Seed


@takes_imports
def tournament(
    env: EnvLike,
    weights: Sequence[StrPath | Policy],
    *,
    episodes: int | str = 200,
    seed: int = 0,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    imports: Imports = (),
    trust_pickle: bool = False,
) -> dict[str, Any]:
    """Play `episodes` for each pair, and return what `zoo tournament --json` prints.

    `settings` override the env's defaults. A heat map is drawn to `out`, if given.
    """
    options = validate(Options, {"episodes": episodes, "seed": seed})
    plot = None if out is None else figure_path(out)
    game = describe(EnvConfig.of(env, env_section(settings)))
    if not game.two_player:
        raise ZooError(
            f"{game.name} has one player, or is no contest of two alike. Compare policies on it "
            "with `zoo eval`, or add --set env.cooperative=false if it is one."
        )
    if isinstance(weights, str) or len(weights) < 2:
        raise ZooError("A tournament needs at least two players. `zoo list weights` has some.")
    if "opponent" in game.settings:
        raise ZooError("In a tournament the players are each other's opponents. Drop env.opponent.")
    specs = (Importer(trust_pickle).opponent_setting(each)["opponent"] for each in weights)
    players = [load_opponent(s, game, game.observation_space, game.action_space) for s in specs]
    names = list(map(label, weights))
    labels = [f"{name} ({i})" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]
    result = round_robin(game, players, labels, options.episodes, seed)
    return result | {"plot": plot and str(heat_map(result, plot))}
