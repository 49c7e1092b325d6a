"""Which players of a game a learner plays, and how their game is scored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space

from zoo.envs.games.driver import Position
from zoo.envs.games.roles import Game, Role
from zoo.envs.games.seats import OUTCOMES
from zoo.envs.wrappers.frame_stack import stacked_space
from zoo.protocols.capabilities import (
    GAME_STEPS,
    IDLE_ROWS,
    RAW_RETURN,
    TEAM,
    TURNS,
    WAITING_ROWS,
    metric_names,
)
from zoo.protocols.masks import MASKED


@dataclass(frozen=True)
class View:
    """The learner plays all players of `role`, or if it `is_alone`, one of them in each game."""

    game: Game
    role: Role
    is_alone: bool
    frames: int
    """How many frames each player's policy sees. In a contest only the learner's are stacked."""

    @property
    def rows(self) -> int:
        return 1 if self.is_alone else len(self.role.players)

    def spaces_of(self, role: Role) -> tuple[Space[Any], Space[Any]]:
        return stacked_space(role.observation_space, self.frames), role.action_space

    def learners(self, seat: int) -> tuple[int, ...]:
        """Return the learner's players in a game, where a lone one has that seat."""
        return (self.role.players[seat],) if self.is_alone else self.role.players

    def next_seat(self, seat: int, seed: int | None) -> int:
        """Rivals take each seat in turn. Only in a simultaneous contest is the learner first."""
        if self.game.is_contest and not self.game.evidence.takes_turns:
            return 0
        return (seat + 1 if seed is None else seed) % len(self.role.players)

    def metadata(self, declared: Any) -> dict[str, Any]:
        evidence = self.game.evidence
        own = "players", TEAM, IDLE_ROWS, WAITING_ROWS
        metadata = {key: value for key, value in declared.items() if key not in own}
        metadata |= {MASKED: self.role.has_masks, TURNS: evidence.takes_turns}
        if self.rows > 1:
            metadata |= {TEAM: self.rows, IDLE_ROWS: evidence.idles, WAITING_ROWS: evidence.waits}
        if self.game.is_contest:
            metrics = dict.fromkeys([*OUTCOMES, *declared.get("episode_metrics", ())])
            metadata |= {"players": 2, "episode_metrics": tuple(metrics)}
        return metadata

    def scored(self, position: Position, seat: int) -> list[int]:
        """Return the players whose mean return is the score. Rivals are never averaged."""
        if self.role.are_rivals:
            return [self.role.players[seat]]
        players = range(len(position.returns)) if self.game.is_cooperative else self.role.players
        took_part = position.has_left | (position.moves > 0) | (position.returns != 0)
        return [each for each in players if took_part[each]] or list(players)

    def scores(self, position: Position, seat: int, declared: Any) -> dict[str, Any]:
        """Return the entries that the last info of a game gets."""
        players = self.scored(position, seat)
        scores: dict[str, Any] = {RAW_RETURN: float(position.returns[players].mean())}
        for name, values in zip(
            metric_names(declared)[2:], position.reports[players, 1:].T, strict=True
        ):
            if len(known := values[~np.isnan(values)]):
                scores[name] = float(known.mean())
        if self.rows > 1:
            scores[GAME_STEPS] = self.clock(position, self.role.players)
        return scores | _outcome(position, seat) if self.game.is_contest else scores

    def clock(self, position: Position, players: Any) -> int:
        """Return a game's length: its steps, or the most turns that one of `players` has taken."""
        if self.game.evidence.takes_turns:
            return max(int(position.moves[player]) for player in players)
        return position.steps


def _outcome(position: Position, seat: int) -> dict[str, bool]:
    """A player that reports no "win" needs the higher return."""
    seats = [seat, 1 - seat]
    (first, second), (first_says, second_says) = position.returns[seats], position.reports[seats, 0]
    won = first > second and second_says != 1 if np.isnan(first_says) else first_says == 1
    lost = second > first and first_says != 1 if np.isnan(second_says) else second_says == 1
    return {
        "win": bool(won and not lost),
        "draw": bool(won == lost),
        "loss": bool(lost and not won),
    }
