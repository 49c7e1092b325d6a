"""A batch of games as a vector env, with a row for each player whom the learner plays.

A row's transition runs from its action to its next turn or its own end, and fixed players make
their moves within it. A lone row therefore acts in every step. A team's rows are `active` only at
their turns. In between they wait, and a row with no episode terminates in every step, so that
nothing carries over from it.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import zip_longest
from operator import methodcaller
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.utils import create_zero_array

from zoo.envs import infos
from zoo.envs.checks.masks import refuse_missing_mask
from zoo.envs.games.driver import CUT, Infos, Position
from zoo.envs.games.players import Turn
from zoo.envs.games.roles import Role
from zoo.envs.games.seats import OUTCOMES, OpponentSeat, Seat, opponent_rng
from zoo.envs.games.view import View
from zoo.envs.migrations import game_snapshot
from zoo.protocols.capabilities import (
    ACTIVE,
    GAME_OVER,
    LIFE_LOST,
    UNWRAPPED_RETURN,
    VectorSnapshots,
)
from zoo.protocols.masks import ACTION_MASK, option_counts
from zoo.protocols.policy import ENDLESS_LIMIT
from zoo.spaces import select, stack
from zoo.state import State

Info = dict[str, Any]
Moves = dict[int, dict[int, Any]]  # by game, and then by player


class Games(VectorWrapper):
    """Row `game * rows + i` is the learner's player i. A snapshot is that of a whole game."""

    env: Any  # the `Copies` of the game

    def __init__(
        self, name: str, copies: Any, view: View, seat: Seat, limit: int, autoresets: bool = True
    ) -> None:
        """`limit` is a time limit, by `View.clock`, or 0."""
        super().__init__(copies)
        self._name, self._view, self._rows, self._limit = name, view, view.rows, limit
        self._autoresets, self._games = autoresets, range(copies.num_envs)
        self.metadata = view.metadata(copies.metadata)
        spaces = self.single_observation_space, self.single_action_space = view.spaces_of(view.role)
        self.observation_space, self.action_space = (batch_space(s, self.num_envs) for s in spaces)
        if view.frames > 1:
            copies.apply(methodcaller("stack_frames", view.frames))
        # On a fixed board, two deterministic rivals would play the same game again and again.
        always_samples = view.game.evidence.takes_turns and not view.game.is_cooperative
        self.seats = {
            role.name: OpponentSeat(
                seat(*view.spaces_of(role), role.name), copies.num_envs * count, always_samples
            )
            for role in view.game.roles.values()
            if (count := self._fixed_count(role))
        }
        self.seat = self.seats.get(view.role.name)  # whose `opponents` self-play replaces
        self._rng = np.random.default_rng()
        self._blank = Turn(0, create_zero_array(spaces[0]), None, 0.0)
        self._any_action = np.ones(sum(option_counts(spaces[1])), np.int8)
        self._positions: dict[int, Position] = {}
        self._learner_seats = [-1] * copies.num_envs
        self._latest, self._infos = [self._blank] * self.num_envs, [Info()] * self.num_envs
        self._is_open = np.zeros(self.num_envs, bool)  # from its first action to its end
        self._earlier = np.zeros(self.num_envs)  # its return from earlier episodes of this game
        if isinstance(copies, VectorSnapshots):
            self.snapshot, self.restore = self._snapshot, self._restore

    @property
    def num_envs(self) -> int:  # type: ignore[override]
        return int(self.env.num_envs * self._rows)

    def _fixed_count(self, role: Role) -> int:
        return len(role.players) - (self._rows if role is self._view.role else 0)

    def _learners(self, game: int) -> dict[int, int]:
        """Return the row of each player that the learner plays in a game."""
        players = self._view.learners(self._learner_seats[game])
        return {player: game * self._rows + i for i, player in enumerate(players)}

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        if isinstance(seed, list):  # one for each row
            seed = seed[:: self._rows]
        if seed is not None and None not in np.ravel(seed):
            self._rng = opponent_rng(seed)
        options = dict(options or {})
        wanted = np.reshape(options.pop("reset_mask", np.ones(self.num_envs)), (-1, self._rows))
        mask, seeds = self.env.to_reset(seed, {"reset_mask": wanted.any(1)})
        self._begin_step()
        games = np.flatnonzero(mask).tolist()
        self._start({game: (seeds.get(game), options or None) for game in games})
        self._play({game: {} for game in games if not self._awaits_learner(game)}, set())
        return self._observations(), self.info()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        moves: Moves = {game: {} for game in self._games}
        active = self._active()
        self._is_open |= active
        self._begin_step()
        for game in self._games:
            for player, row in self._learners(game).items():
                if active[row]:
                    moves[game][player] = select(actions, row)
                    if self._positions[game].is_over:  # before the learner's first turn
                        self._arrive(row, self._latest[row]._replace(terminated=True))
        self._play(moves, set(self._games))
        info, terminated, truncated = self.info(), self._terminated, self._truncated
        if self._rows > 1:
            info[GAME_OVER] = self._is_over
        elif (is_back := (terminated | truncated) & ~self._is_over).any():
            info[LIFE_LOST], info[f"_{LIFE_LOST}"] = terminated & is_back, is_back
            terminated, truncated = terminated & ~is_back, truncated & ~is_back
        finals: infos.Collected = {}
        for row in np.flatnonzero(terminated | truncated).tolist():
            infos.collect(finals, self._finals[row], row)
        info |= infos.merge(finals, self.num_envs)
        return self._observations(), self._rewards, terminated, truncated, info

    def _begin_step(self) -> None:
        self._rewards, self._terminated = np.zeros(self.num_envs), ~self._is_open
        self._truncated, self._is_over = np.zeros((2, self.num_envs), bool)
        idle = np.flatnonzero(self._terminated).tolist()
        self._finals = {row: {"final_obs": self._latest[row].observation} for row in idle}

    def _play(self, moves: Moves, begun: set[int]) -> None:
        """Play these games on until the learner is to move in each. It has moved in the `begun`."""
        rounds = 0
        while moves:
            rounds += 1
            self._add_replies(moves)
            self._call({g: each for g, each in moves.items() if not self._positions[g].is_over})
            self._call({g: CUT for g in moves if self._is_out_of_time(g, rounds)})
            over = [game for game in moves if game in begun and self._positions[game].is_over]
            if over:
                self._finish(over)
                begun -= set(over)
                self._start(dict.fromkeys(over if self._autoresets else (), (None, None)))
            moves = {game: {} for game in moves if not self._awaits_learner(game)}

    def _call(self, moves: dict[int, Any]) -> None:
        if moves:
            self._take(self.env.each("play_one", {game: (each,) for game, each in moves.items()}))

    def _start(self, arguments: dict[int, Any]) -> None:
        for game, (seed, _) in arguments.items():
            self._learner_seats[game] = self._view.next_seat(self._learner_seats[game], seed)
            self._forget(game)
            for row in self._learners(game).values():
                self._latest[row], self._infos[row] = self._blank, {}
                self._is_open[row], self._earlier[row] = False, 0
        if arguments:
            self._take(self.env.each("reset_one", arguments))

    def _take(self, results: dict[int, tuple[Position, Infos]]) -> None:
        for game, (position, given) in results.items():
            self._positions[game], rows = position, self._learners(game)
            for turn in *position.ends, *position.turns:
                if (row := rows.get(turn.player)) is not None:
                    self._latest[row], self._infos[row] = turn, given.get(turn.player, {})
                    self._arrive(row, turn)
                elif turn.terminated or turn.truncated:
                    role, slot = self._slot(game, turn.player)
                    self.seats[role.name].forget([slot])

    def _arrive(self, row: int, turn: Turn) -> None:
        """Complete a row's transition, if it has one."""
        if not self._is_open[row]:
            return
        self._rewards[row] += turn.reward
        if turn.terminated or turn.truncated:
            self._terminated[row], self._truncated[row] = turn.terminated, turn.truncated
            self._finals[row] = {"final_obs": turn.observation, "final_info": self._info_of(row)}
            self._is_open[row] = False
            if self._rows > 1:
                self._earlier[row] = self._positions[row // self._rows].returns[turn.player]

    def _is_out_of_time(self, game: int, rounds: int) -> bool:
        """A game that goes on and on without the learner is cut too."""
        position, learners = self._positions[game], self._learners(game)
        if position.is_over or rounds >= ENDLESS_LIMIT:
            return not position.is_over
        movers = [turn.player for turn in position.turns if turn.player in learners]
        if not self._limit or (self._view.game.evidence.takes_turns and not movers):
            return False
        return self._view.clock(position, movers) >= self._limit

    def _awaits_learner(self, game: int) -> bool:
        position, learners = self._positions[game], self._learners(game)
        return position.is_over or any(turn.player in learners for turn in position.turns)

    def _finish(self, games: list[int]) -> None:
        results: infos.Collected = {}
        for game in games:
            infos.collect(results, scores := self.scores(game), game)
            self._is_over[game * self._rows] = True
            for row in self._learners(game).values():
                own = self._finals[row].get("final_info", {})
                # A lone player's own "raw_return" holds, as that of a single env does.
                outcome = {key: scores[key] for key in scores.keys() & OUTCOMES}
                self._finals[row]["final_info"] = scores | own | outcome
        if self.seat and self._view.game.is_contest:
            self.seat.opponents.ended(np.array(games), infos.merge(results, len(self._games)))

    def scores(self, game: int) -> Info:
        return self._view.scores(
            self._positions[game], self._learner_seats[game], self.env.metadata
        )

    def _slot(self, game: int, player: int) -> tuple[Role, int]:
        """Return a fixed player's role, and its place among those of that role in all games."""
        role = next(each for each in self._view.game.roles.values() if player in each.players)
        fixed = [each for each in role.players if each not in self._learners(game)]
        return role, game * len(fixed) + fixed.index(player)

    def _slots(self, game: int) -> Iterable[tuple[OpponentSeat, range]]:
        for seat in self.seats.values():
            count = len(seat.states) // len(self._games)
            yield seat, range(game * count, (game + 1) * count)

    def _forget(self, game: int) -> None:
        for seat, slots in self._slots(game):
            seat.forget(slots)

    def _add_replies(self, moves: Moves) -> None:
        """Add the moves of the fixed players, with one forward pass for each of their policies."""
        waiting: dict[str, list[tuple[int, int, Turn]]] = {}
        for game in moves if self.seats else ():
            for turn in self._positions[game].turns:
                if turn.player not in moves[game]:
                    role, slot = self._slot(game, turn.player)
                    waiting.setdefault(role.name, []).append((game, slot, turn))
        for name, entries in waiting.items():
            role, (games, slots, turns) = self._view.game.roles[name], zip(*entries, strict=True)
            seen = stack(self._view.spaces_of(role)[0], [turn.observation for turn in turns])
            masks = np.array([self._mask(turn) for turn in turns]) if role.has_masks else None
            replies = self.seats[name].act(np.array(slots), seen, masks, self._rng)
            for index, (game, turn) in enumerate(zip(games, turns, strict=True)):
                moves[game][turn.player] = select(replies, index)

    def _mask(self, turn: Turn) -> Any:
        if turn.mask is None and not (turn is self._blank or turn.terminated or turn.truncated):
            refuse_missing_mask(self._name)
        return self._any_action if turn.mask is None else turn.mask

    def _active(self) -> Any:
        """Where a game ended before any turn of the learner's, a move with no effect counts it."""
        active = np.zeros(self.num_envs, bool)
        for game, position in self._positions.items():
            rows = self._learners(game)
            active[[rows[turn.player] for turn in position.turns if turn.player in rows]] = True
            active[game * self._rows] |= position.is_over
        return active

    def _observations(self) -> Any:
        return stack(self.single_observation_space, [turn.observation for turn in self._latest])

    def _info_of(self, row: int) -> Info:
        """A lone player's own info is passed on. Its teammates' would be taken for the game's."""
        info, turn = dict(self._infos[row]) if self._rows == 1 else {}, self._latest[row]
        if self._view.role.has_masks:
            info[ACTION_MASK] = self._mask(turn)
        if self._view.game.evidence.changes_rewards and turn is not self._blank:
            total = self._positions[row // self._rows].returns[turn.player]
            info[UNWRAPPED_RETURN] = float(total - self._earlier[row])
        return info

    def info(self) -> Info:
        """Return the info that goes with the latest observations."""
        collected: infos.Collected = {}
        for row in range(self.num_envs):
            infos.collect(collected, self._info_of(row), row)
        info = infos.merge(collected, self.num_envs)
        if self._rows > 1:
            info[ACTIVE], info[f"_{ACTIVE}"] = self._active(), np.ones(self.num_envs, bool)
        return info

    def _snapshot(self) -> list[State]:
        snapshots = []
        for game, driver in enumerate(self.env.snapshot()):
            rows = self._learners(game).values()
            latest = [None if self._latest[r] is self._blank else self._latest[r] for r in rows]
            states = [[seat.states[slot] for slot in slots] for seat, slots in self._slots(game)]
            own = {"seat": self._learner_seats[game], "latest": latest, "opponents": states}
            own |= {"is_open": self._is_open[list(rows)], "rng": self._rng.bit_generator.state}
            snapshots.append({"driver": driver} | deepcopy(own))
        return snapshots

    def _restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        """One game that is restored by itself may have another opponent by now."""
        games = self._games if indices is None else indices
        players = len(self._view.game.evidence.names)
        saved = {g: game_snapshot(each, players) for g, each in zip(games, snapshots, strict=True)}
        positions = self.env.restore_each({game: each["driver"] for game, each in saved.items()})
        for game, snapshot in saved.items():
            self._learner_seats[game] = snapshot["seat"]
            self._forget(game)
            rows = list(self._learners(game).values())
            self._is_open[rows] = False
            for row, turn in zip_longest(rows, deepcopy(snapshot["latest"])[: len(rows)]):
                self._latest[row] = Turn(*turn) if turn else self._blank
            self._take({game: (positions[game], {})})
            self._is_open[rows] = snapshot["is_open"]
            if indices is None and snapshot["rng"]:
                self._rng.bit_generator.state = snapshot["rng"]
                for (seat, slots), states in zip(
                    self._slots(game), snapshot["opponents"], strict=False
                ):
                    seat.states[slots.start : slots.stop] = states
        return self._observations()
