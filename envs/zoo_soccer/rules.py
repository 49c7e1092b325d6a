"""Kick-off, rewards and observations. One kernel serves the single and the batched env."""

from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import zoo
from zoo_soccer.physics import HALF_GOAL, HALF_LENGTH, REACH, Game, advance, norm, subroutine, unit

MODES = ("match", "shooting", "defence")
MATCH, SHOOTING, DEFENCE = range(3)
GOAL_REWARD = 10.0

# The indices in an observation. A player's entries are x, y, heading, vx, vy and turn rate.
OWN, OTHER, BALL, OWN_CARRY, OTHER_CARRY, WIDTH = 0, 6, 12, 16, 17, 18
HEADING, VELOCITY, SPIN, BALL_VELOCITY = 2, 3, 5, BALL + 2


class Rules(NamedTuple):
    mode: int
    closeness_reward: float
    touch_reward: float
    direction_reward: float


@subroutine
def _uniform(game: Game, limit: float) -> float:
    """Return a uniform number in [-limit, limit), from the game's linear congruential generator."""
    game.random = game.random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return limit * (float(game.random >> np.uint64(11)) / 2**52 - 1)


@zoo.compiled()
def kick_off(games: NDArray[Any], mask: NDArray[np.bool_], mode: int) -> None:
    """Start new games. Positions are drawn symmetrically, so neither side has an advantage."""
    for i in range(len(games)):
        if not mask[i]:
            continue
        game = games[i]
        for seat in range(2):
            player = game.players[seat]
            player.side = 1 - 2 * seat
            player.position = player.side * complex(-2.5 + _uniform(game, 0.5), _uniform(game, 1))
            player.heading, player.spin, player.velocity = _uniform(game, 0.5), 0, 0
            player.carry = player.wait = player.traps = 0
        game.ball = complex(_uniform(game, 0.6), _uniform(game, 1.5))
        game.ball_velocity = game.steps = 0
        if mode == SHOOTING:
            game.ball -= 0.8
        elif mode == DEFENCE:
            game.ball += 0.8
            target = complex(-HALF_LENGTH, _uniform(game, 0.8 * HALF_GOAL))
            game.ball_velocity = (6 + _uniform(game, 1.5)) * unit(target - game.ball)


@zoo.compiled()
def step(
    games: NDArray[Any], actions: NDArray[np.float64], rule_values: tuple[Any, ...]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Play `actions`, as [game, seat, 4]. Return rewards as [seat, game], and goals as 1, 0 or -1.

    `rule_values` is `Rules` as a plain tuple, which numba accepts many times faster.
    """
    rules = Rules(*rule_values)
    rewards, goals = np.zeros((2, len(games))), np.empty(len(games), np.int64)
    for value in actions.flat:
        if not isfinite(value):
            raise ValueError("an action is NaN or infinite")
    if rules.mode != MATCH:
        actions[:, 1] = 0
    for i in range(len(games)):
        game = games[i]
        start, traps = game.ball.real, (game.players[0].traps, game.players[1].traps)
        goals[i] = advance(game, actions[i])
        game.steps += 1
        first_reward = GOAL_REWARD * goals[i] + rules.direction_reward * (game.ball.real - start)
        for seat in range(2):
            player = game.players[seat]
            rewards[seat, i] += (
                player.side * first_reward
                + rules.touch_reward * (player.traps > 0 and traps[seat] == 0)
                - rules.closeness_reward * max(norm(game.ball - player.position) - REACH, 0)
            )
    return rewards, goals


@subroutine
def _put(out: NDArray[np.float32], index: int, vector: complex) -> None:
    out[index], out[index + 1] = vector.real, vector.imag


@zoo.compiled()
def observe(games: NDArray[Any]) -> NDArray[np.float32]:
    """Return [seat, game, 18]. The second player sees the pitch rotated by 180 degrees."""
    observations = np.empty((2, len(games), WIDTH), np.float32)
    for i in range(len(games)):
        game = games[i]
        for seat in range(2):
            out, viewer, other = observations[seat, i], game.players[seat], game.players[1 - seat]
            for index, player in ((OWN, viewer), (OTHER, other)):
                _put(out, index, viewer.side * player.position)
                _put(out, index + VELOCITY, viewer.side * player.velocity)
                out[index + HEADING], out[index + SPIN] = player.heading, player.spin
            _put(out, BALL, viewer.side * game.ball)
            _put(out, BALL_VELOCITY, viewer.side * game.ball_velocity)
            out[OWN_CARRY], out[OTHER_CARRY] = viewer.carry, other.carry
    return observations
