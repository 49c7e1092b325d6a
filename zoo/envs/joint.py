"""A contest in which both players act at once, as one Gymnasium env that can be vectorised.

A joint env has `metadata["players"] == 2`. Its observations and actions are pairs, and its reward
and info are the first player's. A game's own vector form follows the same plan.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo.envs.contest import Referee, contest_metadata
from zoo.envs.contract import ContractError, Reset, as_flag, as_info, as_reward, unpack_step
from zoo.envs.layers import StepLimited
from zoo.envs.players import Players
from zoo.protocols.capabilities import UNWRAPPED_RETURN
from zoo.protocols.masks import ACTION_MASK
from zoo.state import State

OPPONENT_MASK = "opponent_mask"  # in the info, beside the first player's

Info = dict[str, Any]


class Joint(StepLimited, gymnasium.Env[Any, Any]):
    """Both players as one env. It ends when either finishes, unless the other stays in `agents`.

    A player who has left keeps its last observation, and its actions have no effect.
    """

    def __init__(self, players: Players, referee: Referee, time_limit: int) -> None:
        self.game, self._players, self._referee = players.game, players, referee
        self.observation_space = spaces.Tuple([players.observation_space] * 2)
        self.action_space = spaces.Tuple([players.action_space] * 2)
        self.metadata = contest_metadata(players)
        self.render_mode = getattr(self.game, "render_mode", None)
        self.step_limit, self._steps, self._reset = time_limit, 0, Reset(self.game)
        self.masks: Info = {}
        self._left: list[Any] = []  # a player who is out: its seat, its observation and its info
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
                is_out = ended or player not in (self._staying() if self._left else names)
                self.masks[key] = reader.last(mask) if is_out else reader.check(mask)[0]
        return first | self.masks, second

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        observations, infos = self._reset(seed, options)
        self._referee.returns, self._steps, self._left = np.zeros(2), 0, []
        return self._observations(observations), self._infos(observations, infos, False)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        players = self._players
        observations, rewards, terminations, truncations, infos = self._play(action)
        rewards = [as_reward(reward) for reward in self._pair(rewards, "rewards")]
        self._referee.add(players.own_rewards(players.names, rewards))
        self._steps += 1
        terminated = self._either(terminations, "terminations")
        truncated = self._either(truncations, "truncations")
        if (terminated or truncated) and not self._left and len(self._staying()) == 1:
            seat = 1 - players.names.index(self._staying()[0])
            name = players.names[seat]
            self._left = [seat, deepcopy(observations[name]), as_info(as_info(infos).get(name))]
            terminated = truncated = False
        if self.step_limit and self._steps >= self.step_limit and not terminated:
            truncated = True
        pair = self._observations(observations)
        info, other = self._infos(observations, infos, terminated or truncated)
        if players.changes_rewards:
            info[UNWRAPPED_RETURN] = float(self._referee.returns[0])
        if terminated or truncated:
            info = self._referee.final_info(info, other, terminated)
        return pair, players.reward(rewards[0]), terminated, truncated, info

    def _staying(self) -> list[Any]:
        return list(getattr(self.game, "agents", ()))

    def _play(self, action: Any) -> list[Any]:
        """Step the game, and fill in the results of a player who has left."""
        actions = dict(zip(self._players.names, map(self._players.action, action), strict=True))
        if not self._left:
            return list(unpack_step(self.game.step(actions)))
        seat, observation, info = self._left
        del actions[name := self._players.names[seat]]
        results = zip(
            unpack_step(self.game.step(actions)), (observation, 0, False, False, info), strict=True
        )
        return [{**result, name: value} for result, value in results]

    def _either(self, flags: object, what: str) -> bool:
        return any(as_flag(flag, f"one of the {what}") for flag in self._pair(flags, what))

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _snapshot(self) -> State:
        state = {"returns": self._referee.returns.copy(), "steps": self._steps} | self.masks
        left = {"left": deepcopy(self._left)} if self._left else {}
        return {"game": self.game.snapshot(), **state, **left}

    def _restore(self, snapshot: State) -> tuple[Any, ...]:
        self._referee.returns, self._steps = snapshot["returns"].copy(), snapshot["steps"]
        self.masks = {key: snapshot[key] for key in (ACTION_MASK, OPPONENT_MASK) if key in snapshot}
        observations, self._left = self.game.restore(snapshot["game"]), snapshot.get("left", [])
        if self._left:
            observations = {**observations, self._players.names[self._left[0]]: self._left[1]}
        return self._observations(observations)
