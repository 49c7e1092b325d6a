"""`tournament` plays every policy against every other, and reports ratings and a heat map."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from pydantic import Field

from zoo.envs.config import EnvConfig, EnvLike
from zoo.errors import ZooError
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.importing import Importer
from zoo.policies.kept import kept_weights
from zoo.policies.locating import env_and_weights, label, locate
from zoo.policies.opponents import describe, load_opponent
from zoo.policies.round_robin import round_robin
from zoo.policies.weights import Weights
from zoo.protocols.policy import Policy
from zoo.results.heat_map import heat_map
from zoo.settings.model import Count, Seed, Settings, validate
from zoo.settings.parsing import several
from zoo.settings.sections import env_section
from zoo.storage.figures import figure_path
from zoo.storage.files import StrPath, user_path
from zoo.storage.run_folder import is_run


class Options(Settings):
    episodes: Count = Field(ge=2, multiple_of=2)
    """Games for each pair, half from each side."""
    seed: Seed


@takes_imports
def tournament(
    env: EnvLike,
    weights: Sequence[StrPath | Policy] = (),
    *,
    progress: bool = False,
    episodes: int | str = 200,
    seed: int = 0,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    imports: Imports = (),
    trust_pickle: bool = False,
) -> dict[str, Any]:
    """Play `episodes` for each pair, and return what `zoo tournament --json` prints.

    `settings` override the env's defaults. A heat map is drawn to `out`, if given. With `progress`,
    each run stands for the weights that it has kept. `env` may be a run, which then plays too.
    """
    options = validate(Options, {"episodes": episodes, "seed": seed})
    plot = None if out is None else figure_path(out)
    named, run = env_and_weights(env, None)
    if named is None:
        weights = [cast(StrPath, run), *several(weights)]
        named = Weights.read(locate(cast(StrPath, run), None)).env_config()
    game = describe(EnvConfig.of(named, env_section(settings)))
    entrants = _entrants(several(weights), progress)
    if not game.two_player:
        raise ZooError(
            f"{game.name} has one player, or is no contest of two alike. Compare policies on it "
            "with `zoo eval`, or add --set env.cooperative=false if it is one."
        )
    if len(entrants) < 2:
        raise ZooError("A tournament needs at least two players. `zoo list weights` has some.")
    if "opponent" in game.settings:
        raise ZooError("In a tournament the players are each other's opponents. Drop env.opponent.")
    specs = (Importer(trust_pickle).opponent_setting(each)["opponent"] for _, each in entrants)
    players = [load_opponent(s, game, game.observation_space, game.action_space) for s in specs]
    names = [name for name, _ in entrants]
    labels = [f"{name} ({i})" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]
    result = round_robin(game, players, labels, options.episodes, seed)
    return result | {"plot": plot and str(heat_map(result, plot))}


def _entrants(weights: Sequence[Any], progress: bool) -> list[tuple[str, Any]]:
    """Return each player's name and weights."""
    paths = (each for each in weights if progress and not isinstance(each, Policy))
    runs = [each for each in paths if is_run(user_path(each))]
    if progress and not runs:
        raise ZooError("--progress needs a run folder, as in `zoo tournament RUN --progress`.")
    entrants: list[tuple[str, Any]] = []
    for each in weights:
        if each in runs:
            name = f"{each}, " if len(runs) > 1 else ""
            entrants += [(f"{name}{n:,} steps", path) for n, path in kept_weights(each).items()]
        else:
            entrants.append((label(each), each))
    return entrants
