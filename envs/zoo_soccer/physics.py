"""The compiled physics of two round players and a ball.

A `GAME` record holds a game's whole state, with its RNG, so a snapshot is a plain copy.
Positions and velocities are complex numbers, x + iy, as the first player sees them: the origin is
the centre spot, and that player's goal is at negative x. Lengths are in pitch units, and time in
seconds. The physics favours neither player and neither wing.
"""

from collections.abc import Callable
from math import copysign, cos, pi, sin, sqrt
from typing import Any, TypeVar

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

PLAYER = np.dtype(
    [("position", "<c16"), ("velocity", "<c16"), ("heading", "<f8"), ("spin", "<f8")]
    # `carry` is the steps of carry left, and `wait` the steps until it may trap the ball again.
    + [(name, "<i8") for name in ("side", "carry", "wait", "traps")]
)
GAME = np.dtype(
    [
        ("players", PLAYER, (2,)),
        ("ball", "<c16"),
        ("ball_velocity", "<c16"),
        ("steps", "<i8"),
        ("random", "<u8"),
    ]
)
Game = Any  # one record: numba reads its fields by name
Player = Any

HALF_LENGTH, HALF_WIDTH, HALF_GOAL = 4.0, 2.5, 0.9
PLAYER_RADIUS, BALL_RADIUS = 0.3, 0.12
REACH = PLAYER_RADIUS + BALL_RADIUS
TOP_SPEED, TOP_SPIN, SHOT_SPEED, TOP_BALL_SPEED = 3.5, 7.0, 10.0, 12.0
GRIP, TURN_GRIP, BALL_DRAG = 5.0, 12.0, 0.6  # the rates at which speeds settle
BOUNCE = 0.7
FRONT = cos(pi / 3)  # a player traps a ball within 60 degrees of its heading
CARRY, WAIT = 15, 6
STEP = 1 / 20
# In one tick the ball moves 0.15 at most, a third of what could carry it through a player.
TICKS = 4
TICK = STEP / TICKS
PUSH, SIDEWAYS, TORQUE, SHOOT = range(4)

Function = TypeVar("Function", bound=Callable[..., Any])
# For functions that only kernels call. It compiles faster, as it adds no wrapper and no cache.
subroutine: Callable[[Function], Function] = register_jitable


@subroutine
def dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@subroutine
def norm(vector: complex) -> float:
    return sqrt(dot(vector, vector))  # abs() guards against overflow, and is several times slower


@subroutine
def unit(vector: complex) -> complex:
    return vector * (1 / max(norm(vector), 1e-12))


@subroutine
def capped(vector: complex, limit: float) -> complex:
    return vector if dot(vector, vector) <= limit**2 else limit * unit(vector)


@subroutine
def clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@subroutine
def facing(player: Player) -> complex:
    """Return the unit vector that a player faces. Its heading is 0 towards the goal it attacks."""
    return complex(player.side * cos(player.heading), player.side * sin(player.heading))


@subroutine
def advance(game: Game, actions: NDArray[np.float64]) -> int:
    """Play `actions`, [seat, 4]. Return 1 if the first player scored, -1 for the second, or 0."""
    first, second = game.players[0], game.players[1]
    fronts = _steer(game, first, actions[0]), _steer(game, second, actions[1])
    for _ in range(TICKS):
        first.position += TICK * first.velocity
        second.position += TICK * second.velocity
        _collide_players(first, second)
        _keep_on_pitch(first)
        _keep_on_pitch(second)
        _move_ball(game, fronts)
        if _touches(game, first) or _touches(game, second):
            _contest(game, fronts)
        _rebound(game)
        _push_player_back(game, first)
        _push_player_back(game, second)
        if abs(game.ball.real) > HALF_LENGTH:
            return 1 if game.ball.real > 0 else -1
    return 0


@subroutine
def _steer(game: Game, player: Player, action: NDArray[np.float64]) -> complex:
    """Apply one player's action, and return the direction that it then faces."""
    force = capped(complex(clamp(action[PUSH], 1), clamp(action[SIDEWAYS], 1)), 1)
    player.velocity += GRIP * STEP * (TOP_SPEED * player.side * force - player.velocity)
    player.spin += TURN_GRIP * STEP * (TOP_SPIN * clamp(action[TORQUE], 1) - player.spin)
    player.heading += STEP * player.spin
    if abs(player.heading) > pi:
        player.heading -= copysign(2 * pi, player.heading)
    front = facing(player)
    player.wait = max(player.wait - 1, 0)
    if player.carry:
        player.carry -= 1
        if action[SHOOT] > 0.5 or not player.carry:
            _lose_ball(player)
            game.ball_velocity = SHOT_SPEED * front
    return front


@subroutine
def _lose_ball(player: Player) -> None:
    player.carry, player.wait = 0, WAIT


@subroutine
def _collide_players(first: Player, second: Player) -> None:
    between = second.position - first.position
    if dot(between, between) < (2 * PLAYER_RADIUS) ** 2:
        normal = unit(between)
        overlap = (PLAYER_RADIUS - 0.5 * norm(between)) * normal
        exchange = 0.5 * (1 + BOUNCE) * max(dot(first.velocity - second.velocity, normal), 0.0)
        first.position -= overlap
        second.position += overlap
        first.velocity -= exchange * normal
        second.velocity += exchange * normal


@subroutine
def _keep_on_pitch(player: Player) -> None:
    """Keep a player on the pitch, and out of the goals."""
    x = clamp(player.position.real, HALF_LENGTH - PLAYER_RADIUS)
    y = clamp(player.position.imag, HALF_WIDTH - PLAYER_RADIUS)
    player.velocity = complex(
        player.velocity.real * (x == player.position.real),
        player.velocity.imag * (y == player.position.imag),
    )
    player.position = complex(x, y)


@subroutine
def _move_ball(game: Game, fronts: tuple[complex, complex]) -> None:
    game.ball_velocity = capped(game.ball_velocity * (1 - BALL_DRAG * TICK), TOP_BALL_SPEED)
    game.ball += TICK * game.ball_velocity
    for seat in range(2):
        player = game.players[seat]
        if player.carry:
            game.ball = player.position + REACH * fronts[seat]
            game.ball_velocity = player.velocity


@subroutine
def _touches(game: Game, player: Player) -> bool:
    offset = game.ball - player.position
    return not player.carry and dot(offset, offset) < REACH**2


@subroutine
def _traps(game: Game, player: Player, front: complex) -> bool:
    in_front = dot(unit(game.ball - player.position), front) >= FRONT
    return _touches(game, player) and in_front and not player.wait


@subroutine
def _contest(game: Game, fronts: tuple[complex, complex]) -> None:
    """Resolve touches. A carrier loses the ball. It is trapped if only one player can trap it."""
    first, second = game.players[0], game.players[1]
    traps = _traps(game, first, fronts[0]), _traps(game, second, fronts[1])
    shift = kick = 0j
    for seat in range(2):
        player = game.players[seat]
        if player.carry:
            _lose_ball(player)
        elif traps[seat] and not traps[1 - seat]:
            player.carry = CARRY
            player.traps += 1
        elif _touches(game, player):
            offset = game.ball - player.position
            normal = unit(offset)
            shift += (REACH - norm(offset)) * normal
            kick += (
                (1 + BOUNCE) * max(dot(player.velocity - game.ball_velocity, normal), 0) * normal
            )
    game.ball += shift
    game.ball_velocity = capped(game.ball_velocity + kick, TOP_BALL_SPEED)


@subroutine
def _rebound(game: Game) -> None:
    """Keep the ball inside the walls, and off the posts."""
    x, y = game.ball.real, game.ball.imag
    end, wing = HALF_LENGTH - BALL_RADIUS, HALF_WIDTH - BALL_RADIUS
    if abs(y) > wing:
        _bounce(game, -1j * copysign(1, y), abs(y) - wing)
    if abs(x) > end and abs(y) >= HALF_GOAL:
        _bounce(game, complex(-copysign(1, x)), abs(x) - end)
    elif abs(x) > end and abs(y) > HALF_GOAL - BALL_RADIUS:
        # One tick could carry it past a post, so move it back to the point of contact.
        aside = HALF_GOAL - abs(y)
        ahead = sqrt(max(BALL_RADIUS**2 - aside**2, 0.0))
        if abs(x) > HALF_LENGTH - ahead:
            game.ball = complex(copysign(HALF_LENGTH - ahead, x), y)
            _bounce(game, -unit(complex(copysign(ahead, x), copysign(aside, y))), 0.0)


@subroutine
def _bounce(game: Game, normal: complex, depth: float) -> None:
    game.ball += depth * normal
    game.ball_velocity -= (1 + BOUNCE) * min(dot(game.ball_velocity, normal), 0.0) * normal


@subroutine
def _push_player_back(game: Game, player: Player) -> None:
    """Push a player back from a ball that is squeezed against a wall or the other player."""
    offset = game.ball - player.position
    if dot(offset, offset) < (REACH - 1e-9) ** 2:
        normal = unit(offset)
        player.position = game.ball - REACH * normal
        player.velocity -= max(dot(player.velocity, normal), 0.0) * normal
        _keep_on_pitch(player)
