"""Reads a run's checkpoint, and upgrades one of an older format."""

from pathlib import Path

import numpy as np

from zoo.state import State
from zoo.storage import archive


def read_checkpoint(path: Path) -> State:
    """Return the upgraded state. "format" stays as stored, for the agent's own upgrade."""
    state = archive.read(path, "checkpoint")
    with archive.blaming(path):
        return state if "format" in state else _from_format_1(state)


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
