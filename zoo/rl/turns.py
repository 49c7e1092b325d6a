"""Joins the steps of a team's players into transitions, which run from one turn to the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.protocols.agent import TrainingEnv
from zoo.state import State

Array = NDArray[Any]


class OpenTransitions:
    """Holds what each row saw and did at its last turn, and the rewards since, as `columns`."""

    def __init__(self, env: TrainingEnv) -> None:
        self._env, env.joins_turns = env, True
        self.is_open = np.zeros(env.num_envs, bool)
        self.columns: dict[str, Array] = {}

    def begin(self, step: Mapping[str, Array]) -> None:
        """Open a transition for each active row. Call it before the env steps."""
        active = self._env.active
        assert active is not None
        for name, new in {**step, "rewards": np.zeros(len(active), np.float32)}.items():
            self.columns[name] = where_rows(active, new, self.columns.get(name, new))
        self.is_open = self.is_open | active

    def complete(self, rewards: Array, ended: Array) -> Array:
        """Take in the step's results, and return the rows whose transitions they complete."""
        self.columns["rewards"] = self.columns["rewards"] + rewards.astype(np.float32)
        completed: Array = self.is_open & (ended | self._env.active)
        self.is_open = self.is_open & ~completed
        return completed

    def state_dict(self) -> State:
        return {"is_open": self.is_open, "columns": dict(self.columns)}

    def load_state_dict(self, state: State | None) -> None:
        self.is_open, self.columns = np.zeros_like(self.is_open), {}
        if state and not self._env.has_restarted:
            self.is_open, self.columns = state["is_open"], dict(state["columns"])


def where_rows(rows: Array, chosen: Array, other: Array) -> Array:
    """Return a new array with `chosen` in these rows, and else `other`."""
    return np.where(rows.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, other)
