"""Tells a contest from a cooperative game by its rewards, and decides who won a contest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.envs.contract import BrokenEnv
from zoo.envs.players import Players
from zoo.protocols.capabilities import RAW_RETURN

OUTCOMES = ("win", "draw", "loss")
SHARED_GAMES = 3  # games with one shared reward, and no other kind, that show a team

Info = dict[str, Any]


def is_two_player(env: Any) -> bool:
    """Return True for a contest between two players."""
    return bool(env.metadata.get("players") == 2)


def contest_metadata(players: Players, **more: Any) -> Info:
    declared = players.metadata(players=2, **more)
    metrics = dict.fromkeys([*OUTCOMES, *declared.get("episode_metrics", ())])
    return declared | {"episode_metrics": tuple(metrics)}


def is_cooperative(rewards: NDArray[np.float64], terminal: NDArray[np.bool_]) -> bool | None:
    """Judge two players' rewards, (step, 2), or return None if they show nothing.

    `terminal` marks the steps that ended a game. A constant cost for each step shows nothing,
    unless a game ended with no winner.
    """
    first, second = rewards.T
    if (first != second).any():
        return bool(np.var(first - second) < np.var(first + second) / 4)
    return True if first.any() and (terminal.any() or np.ptp(first)) else None


class Referee:
    """Keeps the two returns of a contest, and names the winner.

    With `is_guess`, random play showed no rewards, so the game may yet turn out to be cooperative.
    """

    def __init__(self, players: Players, is_guess: bool) -> None:
        self._players, self._is_guess, self._shared_games = players, is_guess, 0
        self.returns = np.zeros(2)

    def add(self, rewards: Sequence[float]) -> None:
        self.returns = self.returns + rewards
        self._is_guess = self._is_guess and rewards[0] == rewards[1]

    def final_info(self, info: Info, other: Info, terminated: bool) -> Info:
        """Add the outcome to the first player's last info.

        A player that reports no "win" needs the higher return.
        """
        (first, second), first_says, second_says = self.returns, info.get("win"), other.get("win")
        won = bool(first > second and not second_says if first_says is None else first_says)
        lost = bool(second > first and not first_says if second_says is None else second_says)
        self._is_guess = self._is_guess and won == lost
        self._shared_games += bool(first > 0 or (first and terminated))
        if self._is_guess and self._shared_games >= SHARED_GAMES:
            raise BrokenEnv(
                f"Both players of {self._players.env_name} get the same rewards, so it seems to "
                "be cooperative. Add --set env.cooperative=true, or false if it is a contest."
            )
        if self._players.changes_rewards:
            info = {RAW_RETURN: float(first), **info}
        return info | {"win": won and not lost, "draw": won == lost, "loss": lost and not won}
