"""Reads what earlier formats stored about an env: its settings, and the snapshots of its games."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo.protocols.masks import ACTION_MASK
from zoo.settings.env import SHARED, WrapperSettings
from zoo.spaces import map_arrays, select
from zoo.state import State


def implied_settings(version: int, given: WrapperSettings, vector: object) -> dict[str, Any]:
    """Return the settings that go without saying in a file of this format.

    Format 1 has no masks and no teams, and wraps single envs. Format 2 does not use the `vector`
    form of a Gymnasium id.
    """
    implied: dict[str, Any] = {}
    if version == 1:
        implied = {"action_masks": False, "cooperative": False}
        if given.time_limit or given.frame_stack > 1:
            implied["vectorized"] = False
    if version <= 2 and getattr(vector, "is_foreign", False):
        implied["vectorized"] = False
    return {key: value for key, value in implied.items() if getattr(given, key) is None}


def implied_for_game(version: int, given: WrapperSettings, evidence: Any) -> dict[str, Any]:
    """Up to format 2 a game has one policy, and two players compete unless they share rewards.

    Return the settings that say so, where today's rules would differ.
    """
    if version > 2 or not evidence.are_alike:
        return {}
    implied: dict[str, Any] = {}
    is_pair, is_open = evidence.is_pair, given.cooperative is None
    is_contest = is_pair and (not evidence.shares_rewards if is_open else not given.cooperative)
    if is_contest and is_open and not evidence.rivalry([0, 1]):
        implied["cooperative"] = False
    if not is_contest and given.roles is None and len(set(evidence.stems)) > 1:
        implied["roles"] = SHARED
    if len(evidence.names) > 2 and is_open and not evidence.is_enough:
        implied["cooperative"] = True
    return implied


def game_snapshot(saved: Any, players: int) -> State:
    """Return a game's snapshot as `Games` takes it now. The driver has to look at the game anew."""
    if isinstance(saved, Mapping) and "driver" in saved:
        return dict(saved)
    if isinstance(saved, Mapping):
        rng, opponent = saved.get("rng"), saved.get("opponent")
    else:
        saved, rng, opponent = (*saved, None)[:3]
    team = saved.get("team", saved)
    masks = team.get("masks", [saved.get(ACTION_MASK), saved.get("opponent_mask")])
    has_left = np.array(team.get("left") if "team" in saved else [False] * players, bool)
    if "team" not in saved and saved.get("left"):
        has_left[saved["left"][0]] = True
    driver = {
        **{"game": saved["game"], "position": None, "out": has_left.tolist()},
        **{"steps": team.get("steps", 0), "moves": [team.get("steps", 0)] * players},
        "returns": team.get("returns", np.zeros(players)),
        "observations": team.get("rows", ()),
        "infos": [{ACTION_MASK: mask} if np.size(mask) > 1 else {} for mask in masks],
        "players": [_player(saved.get("stacks"), i, not has_left[i]) for i in range(players)],
    }
    if seat := saved.get("seat", 0):  # the learner's return came first
        driver["returns"] = driver["returns"][::-1]
    own = {"seat": seat, "latest": [], "is_open": False, "rng": rng, "opponents": [[opponent]]}
    return own | {"driver": driver}


def _player(stacks: Any, index: int, is_playing: bool) -> State:
    """Its newest frame is pushed once more, so the stack is shifted back."""
    frames = None
    if stacks is not None:
        frames = map_arrays(lambda each: np.roll(each, 1, 0), select(stacks, index))
    return {"is_playing": is_playing, "unpaid": 0.0, "latest": None, "frames": frames}
