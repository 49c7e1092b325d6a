"""Plays a PettingZoo game as PettingZoo's own loop does, from one set of turns to the next."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from zoo.envs.checks.boundary import has_snapshots, require_metric_names
from zoo.envs.checks.contract import (
    ContractError,
    as_flag,
    as_info,
    as_metric,
    as_reward,
    explained,
)
from zoo.envs.checks.layers import layers
from zoo.envs.games.players import Player, Turn
from zoo.envs.wrappers.frame_stack import Frames
from zoo.envs.wrappers.named import WrapperSpec
from zoo.protocols.capabilities import metric_names
from zoo.state import State

Infos = dict[int, dict[str, Any]]  # by the player's index
CUT = None  # in place of the actions: truncate every player's episode


class Position(NamedTuple):
    """Where a game stands. The arrays have a row for each of its possible players."""

    ends: list[Turn]  # of the episodes that have ended since the last position
    turns: list[Turn]  # of the players who are to move
    is_over: bool
    steps: int
    moves: NDArray[np.int64]
    returns: NDArray[np.float64]  # the game's own, whatever wrappers make of its rewards
    has_left: NDArray[np.bool_]
    reports: NDArray[np.float64]  # "win" and each metric, from its last info, or NaN

    @classmethod
    def of(cls, saved: Any) -> "Position":
        """Rebuild one that was stored as plain tuples."""
        ends, turns, *rest = deepcopy(saved)
        return cls([Turn(*each) for each in ends], [Turn(*each) for each in turns], *rest)


class Driver(gymnasium.Env[Any, Any]):
    """Its observation is a `Position`, and its action a dict with those of the players to move."""

    def __init__(self, name: str, game: Any, wrappers: Sequence[WrapperSpec], masks: bool) -> None:
        """PettingZoo's wrappers go around the game, and Gymnasium's around each player."""
        from zoo.envs.games.returns import with_returns  # PettingZoo is slow to import

        game = self._returns = with_returns(name, game)
        for spec in (spec for spec in wrappers if not spec.is_a(gymnasium.Wrapper)):
            game = spec.apply(game, name)
        outermost = with_returns(name, game)
        has_same_players = list(game.possible_agents) == list(self._returns.possible_agents)
        if not (has_same_players and any(layer is self._returns for layer in layers(game))):
            game = self._returns = outermost
        self.name, self.game, self.takes_turns = name, game, outermost.takes_turns
        specs = [spec for spec in wrappers if spec.is_a(gymnasium.Wrapper)]
        count = len(game.possible_agents)
        self.players = [Player(name, game, index, specs, masks) for index in range(count)]
        self._by_name = {player.name: player for player in self.players}
        self.changes_rewards = game is not self._returns or self.players[0].changes_rewards
        self.observation_space = self.action_space = spaces.Discrete(1)  # the players have theirs
        self.metadata = {"render_modes": [], **getattr(game, "metadata", {})}
        require_metric_names(name, self.metadata)
        self.render_mode = getattr(game, "render_mode", None)
        self._metrics = metric_names(self.metadata)[2:]
        can_save = has_snapshots(game) and all(player.can_save for player in self.players)
        self.snapshot: Any = self._snapshot if can_save else None
        self.restore: Any = self._restore if can_save else None

    def stack_frames(self, count: int) -> None:
        for player in self.players:
            player.frames = Frames(player.spaces[0], count, 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Position, Infos]:  # type: ignore[override]
        self._start(seed)
        try:
            result = self.game.reset(seed=seed, options=options)
            if self.takes_turns:
                return self._next_turn()
            if not (isinstance(result[0], Mapping) and result[0].keys() & self._by_name):
                raise ContractError("the observations have no entry for any player")
            return self._next_round(result[0], {}, {}, {}, result[1])
        except ContractError as error:
            raise explained(self.name, "reset", error) from error

    def _start(self, seed: int | None) -> None:
        count = len(self.players)
        self._steps, self._moves, self._has_left = 0, np.zeros(count, int), np.zeros(count, bool)
        self._reports = np.full((count, 1 + len(self._metrics)), np.nan)
        self._earlier = np.zeros(count)  # the returns from before a restored snapshot
        self._lingering: set[Any] = set()  # players who have ended, and are still in `agents`
        self._infos = Infos()  # each player's latest
        self._returns.paid.clear()
        for player in self.players:
            player.start(seed)

    def step(self, actions: Any) -> tuple[Position, float, bool, bool, Infos]:  # type: ignore[override]
        try:
            position, infos = self._cut() if actions is CUT else self._play(actions)
        except Exception as error:
            raise explained(self.name, f"step {self._steps:,} of a game", error)  # noqa: B904
        return position, 0.0, False, False, infos

    def _play(self, actions: Mapping[int, Any]) -> tuple[Position, Infos]:
        self._steps += 1
        by_name = {}
        for index in sorted(actions):
            by_name[self.players[index].name] = self.players[index].action(actions[index])
            self._moves[index] += 1
        if not self.takes_turns:
            return self._next_round(*self.game.step(by_name))
        self.game.step(by_name[self.game.agent_selection])
        return self._next_turn()

    def _next_turn(self) -> tuple[Position, Infos]:
        game, ends, infos = self.game, list[Turn](), Infos()
        while game.agents:
            player = self._player(game.agent_selection)
            seen, reward, terminated, truncated, info = game.last()
            player.unpaid += as_reward(reward)
            flags = as_flag(terminated, "a termination"), as_flag(truncated, "a truncation")
            turn = self._turn(player, seen, info, *flags, infos)
            if not any(flags):
                return self._position(ends, [turn], False), infos
            if len(ends) > 100 * len(self.players):
                raise ContractError(f"step(None) does not take {player.name!r} out of `agents`")
            ends.append(turn)
            game.step(None)
        return self._position(ends + self._end_all(False, infos), [], True), infos

    def _next_round(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, given: Any
    ) -> tuple[Position, Infos]:
        listed, given = set(getattr(self.game, "agents", self._by_name)), as_info(given)
        ends, turns, infos = list[Turn](), list[Turn](), Infos()
        for name, reward in rewards.items():
            self._player(name).unpaid += as_reward(reward)
        for name, player in self._by_name.items():
            terminated = as_flag(terminations.get(name), "a termination")
            truncated = as_flag(truncations.get(name), "a truncation")
            shown = player, observations.get(name), given.get(name), terminated, truncated, infos
            if terminated or truncated:
                self._lingering.add(name)
                if player.is_playing or not self._has_left[player.index]:
                    ends.append(self._turn(*shown))
            elif name in listed and name in observations:
                self._lingering.discard(name)
                turns.append(self._turn(*shown))
            elif name in listed and name not in self._lingering:
                self._has_left[player.index] = False
        self._lingering &= listed
        if is_over := listed == self._lingering:
            ends += self._end_all(False, infos)
        return self._position(ends, turns, is_over), infos

    def _player(self, name: Any) -> Player:
        if name not in self._by_name:
            raise ContractError(f"it names the player {name!r}, who is not in possible_agents")
        return self._by_name[name]

    def _turn(
        self, player: Player, seen: Any, info: Any, terminated: bool, truncated: bool, infos: Infos
    ) -> Turn:
        info = infos[player.index] = self._infos[player.index] = as_info(info)
        self._has_left[player.index] = terminated or truncated
        if terminated or truncated:
            self._report(player.index, info)
        return player.turn(seen, info, terminated, truncated)

    def _report(self, index: int, info: Mapping[str, Any]) -> None:
        won = np.nan if info.get("win") is None else bool(info["win"])
        self._reports[index] = won, *(as_metric(info.get(name), name) for name in self._metrics)

    def _end_all(self, is_cut: bool, infos: Infos) -> list[Turn]:
        """End the episodes that are still open, as that of a player who has dropped out."""
        still_open = (player for player in self.players if player.is_playing)
        return [self._turn(each, None, {}, not is_cut, is_cut, infos) for each in still_open]

    def _cut(self) -> tuple[Position, Infos]:
        from zoo.envs.games.returns import owed

        ends = [turn._replace(reward=0.0, truncated=True) for turn in self._latest.turns]
        infos = {turn.player: self._infos.get(turn.player, {}) for turn in ends}
        for index, info in infos.items():
            self.players[index].is_playing, self._has_left[index] = False, True
            self._report(index, info)
        for player in self.players if self.takes_turns else ():
            if player.is_playing and (name := player.name) in self.game.agents:
                player.unpaid += owed(self.game, name)
                seen, info = self.game.observe(name), self.game.infos.get(name)
                ends.append(self._turn(player, seen, info, False, True, infos))
        return self._position(ends + self._end_all(True, infos), [], True), infos

    def _position(self, ends: list[Turn], turns: list[Turn], is_over: bool) -> Position:
        returns = self._earlier + [self._returns.earned(name) for name in self._by_name]
        arrays = self._moves.copy(), returns, self._has_left.copy(), self._reports.copy()
        self._latest = Position(ends, turns, is_over, self._steps, *arrays)
        return self._latest

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _snapshot(self) -> State:
        players = [player.state_dict() for player in self.players]
        latest, game = deepcopy(self._latest), self.game.snapshot()
        counts = {"steps": latest.steps, "moves": latest.moves, "returns": latest.returns}
        lingering = [name in self._lingering for name in self._by_name]
        return counts | {"game": game, "position": latest, "players": players, "out": lingering}

    def _restore(self, snapshot: State) -> Position:
        """With no position, it looks at the game, and at any "observations" and "infos"."""
        self._start(None)
        observations = self.game.restore(snapshot["game"])
        self._steps, self._moves = snapshot["steps"], np.array(snapshot["moves"])
        for player, state, is_out in zip(
            self.players, snapshot["players"], snapshot["out"], strict=True
        ):
            player.load_state_dict(state)
            self._lingering |= {player.name} if is_out else set()
        if snapshot["position"]:
            position = Position.of(snapshot["position"])
            self._has_left, self._reports = position.has_left.copy(), position.reports.copy()
        elif self.takes_turns:
            position, _ = self._next_turn()
        else:
            shown = dict(zip(self._by_name, snapshot.get("observations", ()), strict=False))
            infos = dict(zip(self._by_name, snapshot.get("infos", ()), strict=False))
            position, _ = self._next_round(observations or shown, {}, {}, {}, infos)
        self._earlier = snapshot["returns"] - self._position([], [], False).returns
        return self._position(position.ends, position.turns, position.is_over)
