"""What the scripted players share: reading an observation, steering, and meeting the ball."""

from math import atan2, cos, sin
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo_soccer.physics import (
    BALL_DRAG,
    BALL_RADIUS,
    BOUNCE,
    HALF_GOAL,
    HALF_LENGTH,
    HALF_WIDTH,
    REACH,
    STEP,
    TOP_SPEED,
    capped,
    clamp,
    norm,
    subroutine,
)
from zoo_soccer.rules import (
    BALL,
    BALL_VELOCITY,
    HEADING,
    OWN,
    SPIN,
    VELOCITY,
)

Array = NDArray[Any]
Action = tuple[float, float, float, float]


@subroutine
def vector(obs: Array, index: int) -> complex:
    return complex(obs[index], obs[index + 1])


@subroutine
def angle_to(obs: Array, target: complex) -> float:
    """Return the angle from the player's heading to `target`."""
    heading = np.float64(obs[HEADING])
    turned = (target - vector(obs, OWN)) * complex(cos(heading), -sin(heading))
    return atan2(turned.imag, turned.real)


@subroutine
def action_towards(obs: Array, goal: complex, look: complex, shoot: bool, pace: float) -> Action:
    """Return the action that runs to `goal` and turns to `look`, braking in time for both."""
    force = pace * capped(4 * (goal - vector(obs, OWN)) - 0.35 * vector(obs, VELOCITY), 1)
    torque = clamp(3 * angle_to(obs, look) - 0.06 * obs[SPIN], 1)
    return force.real, force.imag, torque, 1.0 if shoot else 0.0


@subroutine
def write(out: Array, action: Action) -> None:
    out[0], out[1], out[2], out[3] = action  # assigning a whole row takes seconds to compile


@subroutine
def interception(obs: Array, player: int) -> tuple[complex, int, bool]:
    """Return where and in how many steps a player can reach the ball, and if it concedes first.

    If the ball enters a goal first, the position is where the player comes closest to it.
    """
    ball, velocity = vector(obs, BALL), vector(obs, BALL_VELOCITY)
    start = vector(obs, player) + 0.15 * vector(obs, player + VELOCITY)
    closest, min_shortfall = ball, np.inf
    for steps in range(1, 60):
        ball += STEP * velocity
        velocity *= 1 - BALL_DRAG * STEP
        if abs(ball.imag) > HALF_WIDTH - BALL_RADIUS and ball.imag * velocity.imag > 0:
            velocity = complex(velocity.real, -BOUNCE * velocity.imag)
        if abs(ball.real) > HALF_LENGTH - BALL_RADIUS and ball.real * velocity.real > 0:
            if abs(ball.imag) < HALF_GOAL:
                return closest, 60, ball.real < 0
            velocity = complex(-BOUNCE * velocity.real, velocity.imag)
        shortfall = norm(ball - start) - REACH / 2 - TOP_SPEED * STEP * max(steps - 3, 0)
        if shortfall < 0:
            return ball, steps, False
        if shortfall < min_shortfall:
            closest, min_shortfall = ball, shortfall
    return ball, 60, False
