"""Saves and loads an SB3 model's training state, apart from its policy, as arrays and numbers."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zoo_sb3.policies import load_moments, moments_state

COUNTERS = ("num_timesteps", "_n_updates", "_n_calls", "exploration_rate")
COLUMNS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def save(model: Any) -> dict[str, Any]:
    optimizers = {name: part for name, part in model.get_parameters().items() if name != "policy"}
    state: dict[str, Any] = {
        "counters": {name: getattr(model, name) for name in COUNTERS if hasattr(model, name)},
        "optimizers": {name: part["state"] for name, part in optimizers.items()},
        "log_ent_coef": getattr(model, "log_ent_coef", None),
    }
    if normalizer := model.get_vec_normalize_env():
        state["rewards"] = {"sums": normalizer.returns, **moments_state(normalizer.ret_rms)}
    if replay := getattr(model, "replay_buffer", None):
        filled = {name: column[: replay.size()] for name, column in _columns(replay).items()}
        state["replay"] = {"position": replay.pos, "full": replay.full, "columns": filled}
    return state


def load(model: Any, state: dict[str, Any]) -> None:
    vars(model).update({name: n for name, n in state["counters"].items() if name in COUNTERS})
    fresh = model.get_parameters()
    optimizers = {name: {**fresh[name], "state": s} for name, s in state["optimizers"].items()}
    model.set_parameters(optimizers, exact_match=False)
    if state["log_ent_coef"] is not None:
        with torch.no_grad():
            model.log_ent_coef.copy_(state["log_ent_coef"])
    if normalizer := model.get_vec_normalize_env():
        normalizer.returns = state["rewards"]["sums"]
        load_moments(normalizer.ret_rms, state["rewards"])
    if replay := getattr(model, "replay_buffer", None):
        replay.pos, replay.full = state["replay"]["position"], state["replay"]["full"]
        for name, column in _columns(replay).items():
            column[: replay.size()] = state["replay"]["columns"][name]


def _columns(replay: Any) -> dict[str, NDArray[Any]]:
    columns: dict[str, NDArray[Any]] = {}
    for name in COLUMNS:
        column = getattr(replay, name)
        if isinstance(column, np.ndarray):
            columns[name] = column
        else:
            columns |= {f"{name}.{key}": array for key, array in column.items()}
    return columns
