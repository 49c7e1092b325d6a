"""The seats of fixed players in a batch of games: who plays there, and what they remember."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, Protocol

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.protocols.masks import are_legal
from zoo.protocols.policy import Policy
from zoo.spaces import join, select

Games = NDArray[np.intp]
OUTCOMES = ("win", "draw", "loss")
# Loads the policy for a fixed player, from its two spaces and the name of its role.
Seat = Callable[[Space[Any], Space[Any], str], Policy]


class Opponents(Protocol):
    """Chooses the opponent in each game."""

    def groups(self, games: Games) -> Iterable[tuple[Policy, Games]]:
        """Yield each opponent in these games, with its positions in `games`."""

    def ended(self, games: Games, results: dict[str, Any]) -> None: ...


class Fixed:
    """The same opponent in every game."""

    def __init__(self, policy: Policy, is_learning: bool = False) -> None:
        """It acts as a copy, as it may be playing the other side too, with its own generator."""
        self._policy, self._is_learning = policy if is_learning else copy(policy), is_learning

    def groups(self, games: Games) -> Iterable[tuple[Policy, Games]]:
        policy = copy(self._policy) if self._is_learning else self._policy
        return [(policy, np.arange(len(games)))]

    def ended(self, games: Games, results: dict[str, Any]) -> None:
        pass


def opponent_rng(seed: Any) -> np.random.Generator:
    """Return a generator that is independent of the game's, which gets the same seed."""
    return np.random.default_rng([2, *np.ravel(seed).tolist()])


class OpponentSeat:
    def __init__(self, opponent: Policy, games: int, always_samples: bool = False) -> None:
        self.always_samples = always_samples
        self.opponents: Opponents = Fixed(opponent)
        self.states: list[NDArray[Any] | None] = [None] * games  # recurrent ones

    def act(self, games: Games, observations: Any, masks: Any, rng: np.random.Generator) -> Any:
        """Return the actions in these games, with one forward pass for each distinct opponent."""
        groups = list(self.opponents.groups(games))
        if len(groups) == 1:
            return self._act(groups[0][0], games, observations, masks, rng)
        actions = [
            self._act(policy, games[rows], select(observations, rows), _rows(masks, rows), rng)
            for policy, rows in groups
        ]
        return select(join(actions), np.concatenate([rows for _, rows in groups]).argsort())

    def _act(
        self, policy: Policy, games: Games, observations: Any, masks: Any, rng: np.random.Generator
    ) -> Any:
        policy.rng, state = rng, None
        if policy.recurrent_size:
            blank = np.zeros(policy.recurrent_size, np.float32)
            before = [blank if self.states[game] is None else self.states[game] for game in games]
            state = policy.update_recurrent_state(observations, np.array(before))
            for game, row in zip(games, state, strict=True):
                self.states[game] = row
        masks = None if masks is None else np.asarray(masks, bool)
        conditioned = policy.conditioned(masks if policy.takes_masks else None, state)
        actions = conditioned.act(observations, policy.deterministic and not self.always_samples)
        is_unchecked = masks is not None and not policy.takes_masks
        if is_unchecked and not are_legal(policy.action_space, actions, masks).all():
            raise ZooError(
                f"The opponent {policy.kind or type(policy).__name__} made an illegal move, which "
                "would count as a win. Use one that respects action masks."
            )
        return actions

    def forget(self, games: Iterable[int]) -> None:
        for game in games:
            self.states[game] = None


def _rows(masks: Any, rows: Games) -> Any:
    return None if masks is None else masks[rows]
