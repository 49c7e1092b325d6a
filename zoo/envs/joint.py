"""A contest in which both players act at once, as one Gymnasium env that can be vectorised.

A joint env has `metadata["players"] == 2`. Its observations and actions are pairs, and its reward
and info are the first player's. A game's own vector form follows the same plan.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo.envs.contest import Referee, contest_metadata
from zoo.envs.contract import ContractError, Reset, as_flag, as_info, as_reward, unpack_step
from zoo.envs.players import Players
from zoo.protocols.masks import ACTION_MASK
from zoo.state import State

OPPONENT_MASK = "opponent_mask"  # in the info, beside the first player's

Info = dict[str, Any]


class Joint(gymnasium.Env[Any, Any]):
    """Both players as one env. It ends when either finishes, or is truncated at `time_limit`."""

    def __init__(self, players: Players, referee: Referee, time_limit: int) -> None:
        self.game, self._players, self._referee = players.game, players, referee
        self.observation_space = spaces.Tuple([players.observation_space] * 2)
        self.action_space = spaces.Tuple([players.action_space] * 2)
        self.metadata = contest_metadata(players)
        self.render_mode = getattr(self.game, "render_mode", None)
        self._limit, self._steps, self._reset = time_limit, 0, Reset(self.game)
        self.masks: Info = {}
        if players.has_snapshots:
            self.snapshot, self.restore = self._snapshot, self._restore

    def _pair(self, by_player: object, what: str) -> tuple[Any, ...]:
        for player in self._players.names:
            if not isinstance(by_player, Mapping) or player not in by_player:
                raise ContractError(f"the {what} have no entry for the player {player!r}")
        return tuple(by_player[player] for player in self._players.names)  # type: ignore[index]

    def _observations(self, by_player: object) -> tuple[Any, ...]:
        return tuple(map(self._players.observation, self._pair(by_player, "observations")))

    def _infos(self, observations: Any, infos: Any, ended: bool) -> tuple[Info, Info]:
        names, reader = self._players.names, self._players.masks
        first, second = (as_info(as_info(infos).get(player)) for player in names)
        if reader:
            keys = ACTION_MASK, OPPONENT_MASK
            for key, player, info in zip(keys, names, (first, second), strict=True):
                mask = reader.find(observations[player], info, player)
                self.masks[key] = reader.last(mask) if ended else reader.check(mask)[0]
        return first | self.masks, second

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        observations, infos = self._reset(seed, options)
        self._referee.returns, self._steps = np.zeros(2), 0
        return self._observations(observations), self._infos(observations, infos, False)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        players = self._players
        result = self.game.step(dict(zip(players.names, map(players.action, action), strict=True)))
        observations, rewards, terminations, truncations, infos = unpack_step(result)
        rewards = [as_reward(reward) for reward in self._pair(rewards, "rewards")]
        self._referee.add(rewards)
        self._steps += 1
        terminated = self._either(terminations, "terminations")
        truncated = self._either(truncations, "truncations")
        if self._limit and self._steps >= self._limit and not terminated:
            truncated = True
        pair = self._observations(observations)
        info, other = self._infos(observations, infos, terminated or truncated)
        if terminated or truncated:
            info = self._referee.final_info(info, other, terminated)
        return pair, players.reward(rewards[0]), terminated, truncated, info

    def _either(self, flags: object, what: str) -> bool:
        return any(as_flag(flag, f"one of the {what}") for flag in self._pair(flags, what))

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _snapshot(self) -> State:
        returns = self._referee.returns.copy()
        return {"game": self.game.snapshot(), "returns": returns, "steps": self._steps} | self.masks

    def _restore(self, snapshot: State) -> tuple[Any, ...]:
        self._referee.returns, self._steps = snapshot["returns"].copy(), snapshot["steps"]
        self.masks = {key: snapshot[key] for key in (ACTION_MASK, OPPONENT_MASK) if key in snapshot}
        return self._observations(self.game.restore(snapshot["game"]))
