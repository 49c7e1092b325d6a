"""Reads a run's checkpoint, and upgrades one of an older format."""

from pathlib import Path

import numpy as np

from zoo.state import State
from zoo.storage import archive


def read_checkpoint(path: Path) -> State:
    """Return the upgraded state, whose "format" is that of the agent's part.

    An agent upgrades its part itself, if that format is older than today's.
    """
    state = archive.read(path, "checkpoint")
    with archive.blaming(path):
        if "format" not in state:
            return _from_format_1(state)
        return _from_format_2(state) if state["format"] == 2 else state


def steps_in(state: State) -> int:
    """Return the steps that all roles have taken."""
    return sum(
        int(part["env"]["steps"]) for part in (state, *state.get("other_roles", {}).values())
    )


def _from_format_2(state: State) -> State:
    """Format 3 keeps an agent's part as it was, so `upgrade_state` has nothing to convert."""
    return state | {"format": 3}


def _from_format_1(state: State) -> State:
    env = state["env"]
    if "open" in env:  # a length of NaN marked an episode that began at a restored state
        env["branched"] = np.isnan(env["open"][1])
        env["open"] = np.nan_to_num(env["open"])
    return state | {
        "format": 1,
        "monitored": state.get("monitored"),
        "opponent": state.get("rival"),
        "observation_space": None,  # format 1 networks convolve every table
        "deterministic": state["config"]["run"]["deterministic"],
        "evaluation_due": False,
    }
