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

from zoo.envs.contract import ContractError, Reset, as_flag, as_info, as_reward, unpack_step
from zoo.errors import ZooError
from zoo.protocols.capabilities import Snapshots
from zoo.state import State

OUTCOMES = ("win", "draw", "loss")


def is_two_player(env: Any) -> bool:
    return bool(env.metadata.get("players") == 2)


def player_spaces(observations: Any, actions: Any) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """Return one player's observation space and action space, from a joint env's pairs."""
    return observations[0], actions[0]


class Joint(gymnasium.Env[Any, Any]):
    """Both players as one env. It ends when either finishes, or is truncated at `time_limit`."""

    def __init__(self, name: str, game: Any, time_limit: int) -> None:
        from pettingzoo import ParallelEnv  # slow to import, and most envs have one player

        if not isinstance(game, ParallelEnv) or len(game.possible_agents) != 2:
            raise ZooError(
                f"zoo plays PettingZoo's ParallelEnvs with two players, and '{name}' is not one."
            )
        self.game, self.players, self._limit = game, game.possible_agents, time_limit
        self.observation_space = spaces.Tuple(map(game.observation_space, self.players))
        self.action_space = spaces.Tuple(map(game.action_space, self.players))
        for first, second in (self.observation_space, self.action_space):
            if first != second:
                raise ZooError(
                    f"One policy has to play either side of '{name}', and its players' spaces "
                    f"differ: {first} and {second}."
                )
        declared = getattr(game, "metadata", {})
        metrics = tuple(dict.fromkeys([*OUTCOMES, *declared.get("episode_metrics", ())]))
        self.metadata = {"render_modes": [], **declared, "players": 2, "episode_metrics": metrics}
        self.render_mode = getattr(game, "render_mode", None)
        self._returns, self._steps, self._reset = np.zeros(2), 0, Reset(game)
        if isinstance(game, Snapshots):
            self.snapshot, self.restore = self._snapshot, self._restore

    def _pair(self, by_player: object, what: str) -> tuple[Any, ...]:
        for player in self.players:
            if not isinstance(by_player, Mapping) or player not in by_player:
                raise ContractError(f"the {what} have no entry for the player {player!r}")
        return tuple(by_player[player] for player in self.players)  # type: ignore[index]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self._reset(seed, options)
        self._returns, self._steps = np.zeros(2), 0
        return self._pair(observations, "observations"), as_info(infos.get(self.players[0]))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = dict(zip(self.players, deepcopy(action), strict=True))
        result = self.game.step(actions)
        observations, rewards, terminations, truncations, infos = unpack_step(result)
        rewards = [as_reward(reward) for reward in self._pair(rewards, "rewards")]
        self._returns += rewards
        self._steps += 1
        terminated = self._either(terminations, "terminations")
        truncated = self._either(truncations, "truncations")
        if self._limit and self._steps >= self._limit and not terminated:
            truncated = True
        info, other = (as_info(as_info(infos).get(player)) for player in self.players)
        if terminated or truncated:
            won, lost = self._wins(info.get("win"), other.get("win"))
            info |= {"win": won and not lost, "draw": won == lost, "loss": lost and not won}
        return self._pair(observations, "observations"), rewards[0], terminated, truncated, info

    def _either(self, flags: object, what: str) -> bool:
        return any(as_flag(flag, f"one of the {what}") for flag in self._pair(flags, what))

    def _wins(self, first_says: object, second_says: object) -> tuple[bool, bool]:
        """Return whether each player won. One that reports nothing needs the higher return."""
        first, second = self._returns
        first_won = first > second and not second_says if first_says is None else first_says
        second_won = second > first and not first_says if second_says is None else second_says
        return bool(first_won), bool(second_won)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _snapshot(self) -> State:
        return {"game": self.game.snapshot(), "returns": self._returns.copy(), "steps": self._steps}

    def _restore(self, snapshot: State) -> tuple[Any, ...]:
        self._returns, self._steps = snapshot["returns"].copy(), snapshot["steps"]
        return self._pair(self.game.restore(snapshot["game"]), "observations")
