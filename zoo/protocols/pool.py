"""The opponents of self-play, as the arms of a bandit whose payoffs drift."""

from abc import ABC, abstractmethod
from collections import deque
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.settings import model
from zoo.state import State

COPY = "self@"  # names a copy of the learner, followed by the step at which it was made


class Pool(ABC):
    """Tracks each opponent's payoff: how badly the learner did. Subclasses implement `pick`.

    The arrays have an entry for each of `names`, oldest first. `counts` holds the games and
    `sums` their payoffs. Each new outcome scales the earlier ones by `gamma`, and only the latest
    `window` count, unless that is 0. `playing` counts the games under way. The run saves `rng`.
    """

    plugin_kind: ClassVar[str] = "pool"
    Settings: ClassVar[type[model.Settings]] = model.Settings
    """The pool's own parameters. Users give the field `x` as run.pool_x."""

    def __init__(
        self, rng: np.random.Generator, *, gamma: float = 0.99, window: int = 0, **settings: Any
    ) -> None:
        self.rng, self.gamma = rng, gamma
        self.settings: Any = self.Settings(**settings)
        self.names: list[str] = []
        self.counts, self.sums, self.playing = np.zeros((3, 0))
        self._recent: deque[tuple[str, float]] = deque(maxlen=window)

    @abstractmethod
    def pick(self) -> int:
        """Return the index of the next opponent. The pool is not empty."""

    def means(self) -> NDArray[np.float64]:
        """Return each opponent's mean payoff, or 0.5, as for a draw, before its first game."""
        unknown = np.full(len(self.names), 0.5)
        return np.asarray(np.divide(self.sums, self.counts, out=unknown, where=self.counts > 0))

    def add(self, name: str) -> None:
        self.names.append(name)
        self.counts, self.sums, self.playing = np.pad(self._table(), ((0, 0), (0, 1)))

    def remove(self, name: str) -> None:
        self.counts, self.sums, self.playing = np.delete(self._table(), self.names.index(name), 1)
        self.names.remove(name)

    def choose(self) -> str:
        """Return the opponent for a game that starts now."""
        if not self.names:
            raise ZooError("The pool is empty. Add an opponent before choosing one.")
        self.playing[index := self.pick()] += 1
        return self.names[index]

    def report(self, name: str, payoff: float) -> None:
        """Record the outcome of a game. Its opponent may have left the pool since."""
        if not 0 <= payoff <= 1:
            raise ZooError(f"A payoff lies between 0 and 1, and this one is {payoff}.")
        if name not in self.names:
            return
        index = self.names.index(name)
        self.playing[index] = max(self.playing[index] - 1, 0)
        self.counts *= self.gamma
        self.sums *= self.gamma
        self.counts[index] += 1
        self.sums[index] += payoff
        if self._recent and len(self._recent) == self._recent.maxlen:
            self._forget(*self._recent.popleft(), incoming=name)
        self._recent.append((name, payoff))

    def _forget(self, name: str, payoff: float, incoming: str) -> None:
        if name in self.names:
            index, weight = self.names.index(name), self.gamma ** (len(self._recent) + 1)
            self.counts[index] -= weight
            self.sums[index] -= weight * payoff
            if name != incoming and all(name != other for other, _ in self._recent):
                self.counts[index] = self.sums[index] = 0  # remove rounding errors

    def _table(self) -> NDArray[np.float64]:
        return np.stack([self.counts, self.sums, self.playing])

    def state_dict(self) -> State:
        return {"names": list(self.names), "table": self._table(), "recent": list(self._recent)}

    def load_state_dict(self, state: State) -> None:
        self.names, (self.counts, self.sums, self.playing) = state["names"], state["table"]
        self._recent = deque(state["recent"], self._recent.maxlen)
