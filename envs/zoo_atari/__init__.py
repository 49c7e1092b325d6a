"""Atari 2600 games, through the Arcade Learning Environment."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from ale_py.roms import get_all_rom_ids

import zoo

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
    if game in TWO_PLAYER_GAMES:
        raise zoo.ZooError(f"{name} has no single-player mode. See `zoo list envs` for others.")
    if match["version"] in ("0", "4") and not match["skip"]:
        raise zoo.ZooError(
            f"{name} skips a random number of frames, which zoo's Atari does not. Use "
            f"atari/{game}, or ale_py:{name.rpartition('/')[2]} for ALE's unprocessed env."
        )
    sticky = {"0": 0.25, "4": 0.0, "5": 0.25}.get(match["version"])
    register(name, f"atari/{game}", alias={} if sticky is None else {"sticky": sticky})
