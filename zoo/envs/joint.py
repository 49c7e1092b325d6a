"""A two-player PettingZoo env as one Gymnasium env, which can then be vectorised like any other.

A joint env has `metadata["players"] == 2`. Its observations and actions are pairs, and its reward
and info are the first player's. A game's own vector form follows the same plan.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo.envs.contract import (
    ContractError,
    Reset,
    as_flag,
    as_info,
    as_reward,
    unpack_step,
)
from zoo.errors import ZooError
from zoo.protocols.capabilities import Snapshots

OUTCOMES = ("win", "draw", "loss")


def is_two_player(env: Any) -> bool:
    return bool(env.metadata.get("players") == 2)


class Joint(gymnasium.Env[Any, Any]):
    """The game ends with the first player to finish, or else as truncated at `time_limit`."""

    def __init__(self, name: str, game: Any, time_limit: int) -> None:
        from pettingzoo import ParallelEnv  # slow to import, and most envs have one player

        if not isinstance(game, ParallelEnv) or len(game.possible_agents) != 2:
            raise ZooError(
                f"zoo plays PettingZoo's ParallelEnvs with two players, and '{name}' is not one."
            )
        self.game, self.players, self._limit = game, game.possible_agents, time_limit or np.inf
        self.observation_space = spaces.Tuple(map(game.observation_space, self.players))
        self.action_space = spaces.Tuple(map(game.action_space, self.players))
        for first, second in (self.observation_space, self.action_space):
            if first != second:
                raise ZooError(
                    f"One policy has to play either side of '{name}', and its players' spaces "
                    f"differ: {first} and {second}."
                )
        declared = getattr(game, "metadata", {})
        metrics = dict.fromkeys([*OUTCOMES, *declared.get("episode_metrics", ())])
        self.metadata = {
            "render_modes": [],
            **declared,
            "players": 2,
            "episode_metrics": (*metrics,),
        }
        self.render_mode = getattr(game, "render_mode", None)
        self._returns, self._steps, self._reset = np.zeros(2), 0, Reset(game)
        if isinstance(game, Snapshots):
            self.snapshot, self.restore = self._snapshot, self._restore

    def _pair(self, by_player: Any, what: str) -> tuple[Any, ...]:
        for player in self.players:
            if not isinstance(by_player, Mapping) or player not in by_player:
                raise ContractError(f"the {what} have no entry for the player {player!r}")
        return tuple(by_player[player] for player in self.players)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self._reset(seed, options)
        self._returns, self._steps = np.zeros(2), 0
        return self._pair(observations, "observations"), as_info(infos.get(self.players[0]))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = dict(zip(self.players, deepcopy(action), strict=True))
        observations, rewards, terminations, truncations, infos = unpack_step(
            self.game.step(actions)
        )
        rewards = [as_reward(reward) for reward in self._pair(rewards, "rewards")]
        self._returns += rewards
        self._steps += 1
        terminated = self._either(terminations, "terminations")
        truncated = self._either(truncations, "truncations")
        truncated = truncated or (self._steps >= self._limit and not terminated)
        info, other = (as_info(as_info(infos).get(player)) for player in self.players)
        if terminated or truncated:
            ours, theirs = self._wins(info.get("win"), other.get("win"))
            results = ours > theirs, ours == theirs, ours < theirs
            info |= dict(zip(OUTCOMES, map(bool, results), strict=True))
        return self._pair(observations, "observations"), rewards[0], terminated, truncated, info

    def _either(self, flags: Any, what: str) -> bool:
        return any(as_flag(flag, f"one of the {what}") for flag in self._pair(flags, what))

    def _wins(self, ours: Any, theirs: Any) -> tuple[bool, bool]:
        """A player that does not say has won if it has the higher return, and the other has not."""
        first, second = self._returns
        return (
            bool(first > second and not theirs if ours is None else ours),
            bool(second > first and not ours if theirs is None else theirs),
        )

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _snapshot(self) -> Any:
        return {"game": self.game.snapshot(), "returns": self._returns.copy(), "steps": self._steps}

    def _restore(self, snapshot: Any) -> Any:
        self._returns, self._steps = snapshot["returns"].copy(), snapshot["steps"]
        return self._pair(self.game.restore(snapshot["game"]), "observations")
