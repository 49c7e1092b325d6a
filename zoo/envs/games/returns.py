"""Sums each player's rewards as a game pays them, beneath any wrappers that change them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

from zoo.envs.checks.contract import ContractError, Reset, as_reward, unpack_step
from zoo.errors import ZooError


def with_returns(name: str, game: Any) -> Any:
    if not isinstance(game, AECEnv | ParallelEnv) or not getattr(game, "possible_agents", None):
        raise ZooError(
            f"'{name}' has to be a PettingZoo ParallelEnv or AECEnv that lists its players in "
            "possible_agents."
        )
    return (TurnReturns if isinstance(game, AECEnv) else ParallelReturns)(game)


class ParallelReturns(BaseParallelWrapper):  # type: ignore[misc]
    """A wrapper above may reset the game within an episode, so the driver clears `paid`."""

    takes_turns = False

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._reset = Reset(env)
        self.paid: dict[Any, float] = defaultdict(float)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        return self._reset(seed, options)

    def step(self, actions: Any) -> Any:
        *dicts, _ = result = unpack_step(self.env.step(actions))
        if not all(isinstance(each, Mapping) for each in dicts):
            raise ContractError("step has to return dicts, with an entry for each player")
        for player, reward in dicts[1].items():
            self.paid[player] += as_reward(reward)
        return result

    def earned(self, player: Any) -> float:
        return self.paid[player]


class TurnReturns(BaseWrapper):  # type: ignore[misc]
    """A player is paid what `last` says at each of its turns."""

    takes_turns = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._reset = Reset(env)
        self.paid: dict[Any, float] = defaultdict(float)
        self._has_rewards = self._has_paid = False

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._reset.unchecked(seed, options)

    def last(self, observe: bool = True) -> Any:
        return self.env.last(observe)

    def step(self, action: Any) -> None:
        game = self.env
        self.paid[game.agent_selection] += (reward := as_reward(game.last(False)[1]))
        game.step(action)
        if not self._has_paid:
            self._has_paid = bool(reward) or any(game._cumulative_rewards.values())
            self._has_rewards = self._has_rewards or any(game.rewards.values())
            if self._has_rewards and not (self._has_paid or game.agents):
                raise ContractError(
                    "last() never paid what `rewards` held. Call self._accumulate_rewards() in step"
                )

    def earned(self, player: Any) -> float:
        return self.paid[player] + owed(self.env, player)


def owed(game: Any, player: Any) -> float:
    """Return what `last` would pay a player of an AEC game, if it were its turn."""
    return as_reward(game._cumulative_rewards.get(player, 0)) if player in game.agents else 0.0
