"""A contest in which two players take turns, as one Gymnasium env that can be vectorised.

Each step is one move. The observation and the mask are those of the player who moves next, and
`info["learner_moves"]` says who that is. Rewards and the last observation are the learner's. An
action is a pair: whether to move at all, as the other games of a batch may be waiting, and how.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo.envs.contest import Referee, contest_metadata
from zoo.envs.contract import as_flag, as_info, as_reward, takes
from zoo.envs.global_rng import seeded_entropy
from zoo.envs.layers import StepLimited
from zoo.envs.players import Players
from zoo.protocols.capabilities import UNWRAPPED_RETURN
from zoo.protocols.masks import ACTION_MASK
from zoo.state import State

TURNS, LEARNER_MOVES = "turns", "learner_moves"  # keys of the metadata and of the info

Info = dict[str, Any]


def reset_turns(game: Any, seed: int | None, options: Any) -> None:
    """Reset an AECEnv, whose `reset` returns nothing and may lack either argument."""
    arguments = {"seed": seed, "options": options}
    with seeded_entropy:
        game.reset(**{name: value for name, value in arguments.items() if takes(game.reset, name)})


class Turns(StepLimited, gymnasium.Env[Any, Any]):
    """The learner changes seats after each game. A seed's parity picks the seat to start with.

    Every game has a move by the learner. If one ends before that, as when the opponent folds, the
    learner gets a move that has no effect, so that the game still counts.
    """

    def __init__(self, players: Players, referee: Referee, time_limit: int) -> None:
        self.game, self._players, self._referee = players.game, players, referee
        self.observation_space = players.observation_space
        self.action_space = spaces.Tuple([spaces.Discrete(2), players.action_space])
        self.metadata = contest_metadata(players, **{TURNS: True})
        self.render_mode = getattr(self.game, "render_mode", None)
        self.step_limit, self._seat = time_limit, 1
        self._steps, self._unpaid = 0, 0.0  # the learner's moves, and its rewards before the first
        self._observation: Any = None
        self.info: Info = {}
        if players.has_snapshots:
            self.snapshot, self.restore = self._snapshot, self._restore

    @property
    def _names(self) -> tuple[Any, Any]:
        """The learner and its opponent."""
        return self._players.names[self._seat], self._players.names[1 - self._seat]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        self._seat = 1 - self._seat if seed is None else seed % 2
        reset_turns(self.game, seed, options)
        self._referee.returns, self._steps, self._unpaid = np.zeros(2), 0, 0.0
        self._observe(any(self._endings()))
        return self._observation, self.info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        moves, move = action
        if not moves:
            return self._observation, 0.0, False, False, self.info
        self._steps += self.info[LEARNER_MOVES]
        if not any(self._endings()):
            self.game.step(self._players.action(move))
            rewards = [as_reward(self.game.rewards.get(name, 0)) for name in self._names]
            self._referee.add(self._players.own_rewards(self._names, rewards))
            self._unpaid += rewards[0]
            if self._has_left(self.game.agent_selection) and not any(self._endings()):
                self.game.step(None)  # which takes that player out, and the other plays on
        terminated, truncated = self._endings()
        if self.step_limit and self._steps >= self.step_limit and not terminated:
            learner = self._names[0]
            truncated = truncated or self.game.agent_selection == learner or self._has_left(learner)
        self._observe(terminated or truncated)
        if self._players.changes_rewards:
            self.info[UNWRAPPED_RETURN] = float(self._referee.returns[0])
        if not (self._steps and self.info[LEARNER_MOVES]):
            return self._observation, 0.0, False, False, self.info
        reward, self._unpaid, info = self._players.reward(self._unpaid), 0.0, self.info
        if terminated or truncated:
            other = as_info(self.game.infos.get(self._names[1]))
            info = self._referee.final_info(info, other, terminated)
        return self._observation, reward, terminated, truncated, info

    def _endings(self) -> tuple[bool, bool]:
        """Return whether the game has terminated or is truncated, once both players have left."""
        if not all(map(self._has_left, self._names)):
            return False, False
        terminated = as_flag(self.game.terminations.get(self._names[0], True), "a termination")
        return terminated, not terminated

    def _has_left(self, name: object) -> bool:
        terminated = as_flag(self.game.terminations.get(name, True), "a termination")
        return terminated or as_flag(self.game.truncations.get(name), "a truncation")

    def _observe(self, is_over: bool) -> None:
        game, reader = self.game, self._players.masks
        player = self._names[0] if is_over else game.agent_selection
        if player not in game.terminations and self._observation is not None:  # it left earlier
            self.info = self.info | {LEARNER_MOVES: True}
            self.info.pop("win", None)  # that was its opponent's
            return
        observation, info = game.observe(player), as_info(game.infos.get(player))
        self._observation = self._players.observation(observation)
        if reader:
            mask = reader.find(observation, info, player)
            info[ACTION_MASK] = reader.last(mask) if is_over else reader.check(mask)[0]
        self.info = info | {LEARNER_MOVES: player == self._names[0]}

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _snapshot(self) -> State:
        counts = {"seat": self._seat, "steps": self._steps, "unpaid": self._unpaid}
        return {"game": self.game.snapshot(), "returns": self._referee.returns.copy(), **counts}

    def _restore(self, snapshot: State) -> Any:
        self._seat, self._steps = snapshot["seat"], snapshot["steps"]
        self._referee.returns, self._unpaid = snapshot["returns"].copy(), snapshot["unpaid"]
        self.game.restore(snapshot["game"])
        self._observe(any(self._endings()))
        return self._observation
