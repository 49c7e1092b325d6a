"""Atari 2600 games, through the Arcade Learning Environment."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

import zoo

# Importing ale-py registers ids such as Breakout-v0, which must not replace the caller's own.
_earlier = dict(gymnasium.registry)
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*Overriding environment")
    from ale_py.roms import get_all_rom_ids
gymnasium.registry.update(_earlier)

STICKY = {"0": 0.25, "4": 0.0, "5": 0.25}  # by the version of an id
TWO_PLAYER_GAMES = ("combat", "joust", "maze_craze", "warlords")  # ALE cannot run these ROMs
NAME_PATTERN = re.compile(
    r"(?P<space>atari/|ale/)?(?P<game>[a-z0-9_ -]+?)"
    r"(?P<skip>noframeskip|deterministic)?(?:-v(?P<version>[045]))?"
)


@dataclass(frozen=True)
class GameFactory:
    """Builds the env for one game. It imports the env's class only when that is needed."""

    game: str
    entry_point: str = "zoo_atari.env:Atari"

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        return self._class()(self.game, *arguments, **settings)

    @property
    def Settings(self) -> Any:
        return self._class().Settings

    def _class(self) -> Any:
        return resolve_name(self.entry_point)


@zoo.hookimpl
def zoo_register_envs(register: Callable[..., None]) -> None:
    for game in get_all_rom_ids():
        if game not in TWO_PLAYER_GAMES:
            summary = f"{game.replace('_', ' ').title()}, on the Atari 2600"
            vector = GameFactory(game, "zoo_atari.batch:AtariBatch")
            register(f"atari/{game}", GameFactory(game), summary, vector=vector)


@zoo.hookimpl
def zoo_find_env(name: str, register: Callable[..., None]) -> None:
    """Register `name` if it is an ALE id, or another spelling such as atari/MsPacman."""
    match = NAME_PATTERN.fullmatch(name.casefold())
    games = {game.replace("_", ""): game for game in get_all_rom_ids()}
    game = match and games.get(re.sub("[_ -]", "", match["game"]))
    if not (match and game and (match["space"] or match["version"])):
        return
    specs = {known.casefold(): spec for known, spec in gymnasium.registry.items()}
    spec = gymnasium.registry.get(name) or specs.get(name.casefold())
    if spec and not _is_ales_own(spec, game, match):
        return
    if game in TWO_PLAYER_GAMES:
        raise zoo.ZooError(f"{name} has no single-player mode. See `zoo list envs` for others.")
    if match["version"] in ("0", "4") and not match["skip"]:
        raise zoo.ZooError(
            f"{name} skips a random number of frames, which zoo's Atari does not. Use "
            f"atari/{game}, or ale_py:{name.rpartition('/')[2]} for ALE's unprocessed env."
        )
    sticky = STICKY.get(match["version"])
    register(name, f"atari/{game}", alias={} if sticky is None else {"sticky": sticky})


def _is_ales_own(spec: EnvSpec, game: str, match: re.Match[str]) -> bool:
    """Return True if the id is as ale-py registers it, and not something of the caller's."""
    frames = {"noframeskip": 1, "deterministic": 4}
    kwargs = {
        "game": game,
        "repeat_action_probability": STICKY.get(match["version"]),
        "full_action_space": False,
        "frameskip": frames.get(match["skip"], 4 if match["version"] == "5" else (2, 5)),
        "max_num_frames_per_episode": 108_000,
    }
    is_wrapped = spec.max_episode_steps or spec.additional_wrappers
    return spec.entry_point == "ale_py.env:AtariEnv" and spec.kwargs == kwargs and not is_wrapped
