"""Turns single steps into n-step transitions."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
NEXT = "next "  # begins the names of the columns that hold where a step led


class NStep:
    """Each step of the envs goes in, and comes out n - 1 steps later as a transition.

    A step has its observation's parts, the `NEXT` ones, "choices", "rewards", "terminated" and
    "ended". A transition spans k steps: n, or fewer where the episode ends. In place of the last
    two columns it has "discounts": gamma ** k, or 0 after a termination. Its "rewards" are their
    discounted sum, and its `NEXT` parts are those of the last step.
    """

    def __init__(self, n: int, gamma: float) -> None:
        self._gamma = np.float32(gamma)
        self._window: deque[Arrays] = deque(maxlen=n)

    def push(self, step: Arrays) -> Arrays | None:
        self._window.append(step)
        if len(self._window) != self._window.maxlen:
            return None
        first, *later = self._window
        rows = dict(first)
        rows["discounts"] = self._gamma * ~rows.pop("terminated")
        going = ~rows.pop("ended")
        for step in later:
            further = {name: column for name, column in step.items() if name.startswith(NEXT)}
            further["rewards"] = rows["rewards"] + rows["discounts"] * step["rewards"]
            further["discounts"] = rows["discounts"] * self._gamma * ~step["terminated"]
            for name, column in further.items():
                rows[name] = np.where(
                    going.reshape(-1, *[1] * (column.ndim - 1)), column, rows[name]
                )
            going = going & ~step["ended"]
        return rows

    def cut(self) -> None:
        """The episodes under way were abandoned, so no transition may reach past them."""
        if self._window:
            self._window[-1]["ended"] = np.ones_like(self._window[-1]["ended"])

    def state_dict(self) -> dict[str, Any]:
        return {"window": list(self._window)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        steps = ({name: np.asarray(c) for name, c in step.items()} for step in state["window"])
        self._window = deque(steps, self._window.maxlen)
