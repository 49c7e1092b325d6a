"""Rates the weights of a self-play run's evaluations by their games against each other."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from zoo.policies.ratings import PRIOR, elo
from zoo.policies.weights import Weights
from zoo.state import State

FIXED = 0  # the number of the scripted players, who count as one and have the rating 0


class Points(NamedTuple):
    """What each side scored in some games: 1 for a win, and a half for a draw."""

    own: float
    other: float

    @classmethod
    def of(cls, wins: float, draws: float, losses: float) -> Self:
        return cls(wins + draws / 2, losses + draws / 2)


class Rival(NamedTuple):
    weights: Weights
    metrics: dict[str, float]  # of its evaluation


class Ladder:
    """Players are numbered as they enter. All results count, but only the `size` best play on."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.rivals: dict[int, Rival] = {}  # by number, with the best first
        self._points = np.zeros((1, 1))  # [i, j] is what i scored against j

    @property
    def best(self) -> Rival:
        return next(iter(self.rivals.values()))

    def enter(self, newcomer: Rival, results: Mapping[int, Points]) -> list[float]:
        """Add a player with its `results` against others, by their number.

        Return the ratings of all who have entered. New results revise the earlier ones.
        """
        number, self._points = len(self._points), np.pad(self._points, (0, 1))
        for other, points in results.items():
            self._points[[number, other], [other, number]] = np.add(points, PRIOR)
        fitted, rivals = elo(self._points), self.rivals | {number: newcomer}
        ratings: list[float] = (fitted - fitted[FIXED]).round(1).tolist()
        order = sorted(rivals, key=lambda each: (ratings[each], each), reverse=True)
        self.rivals = {each: rivals[each] for each in order[: self.size]}
        return ratings[FIXED + 1 :]

    def state_dict(self) -> State:
        rivals = [
            [number, dict(each.weights), each.metrics] for number, each in self.rivals.items()
        ]
        return {"rivals": rivals, "points": self._points}

    def load_state_dict(self, state: State) -> None:
        self._points = state["points"]
        self.rivals = {
            number: Rival(Weights.model_validate(weights), metrics)
            for number, weights, metrics in state["rivals"]
        }
