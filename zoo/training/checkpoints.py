"""Reads a run's checkpoint, and brings one of an older format up to date."""

from pathlib import Path

import numpy as np

from zoo.state import State
from zoo.storage import archive


def read_checkpoint(path: Path) -> State:
    """Return the state. Its "format" is still that of the agent's part, which agents upgrade."""
    state = archive.read(path, "checkpoint")
    with archive.blaming(path):
        return state if "format" in state else _from_format_1(state)


def _from_format_1(state: State) -> State:
    env = state["env"]
    if "open" in env:  # a length of NaN marked an episode that began at a restored state
        env["branched"] = np.isnan(env["open"][1])
        env["open"] = np.nan_to_num(env["open"])
    return (
        {"monitored": None}
        | state
        | {
            "format": 1,
            "opponent": state.get("rival"),
            "observation_space": None,  # its networks convolve every table
            "deterministic": state["config"]["run"]["deterministic"],
            "evaluation_due": False,
        }
    )
