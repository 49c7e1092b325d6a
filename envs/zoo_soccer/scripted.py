"""Opponents that need no training. Each sees what a learner sees, and has the same actions."""

from abc import abstractmethod
from cmath import phase, rect
from math import copysign
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

import zoo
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
    dot,
    norm,
    unit,
)
from zoo_soccer.pitches import nearest_moves
from zoo_soccer.rules import (
    BALL,
    BALL_VELOCITY,
    HEADING,
    OTHER,
    OTHER_CARRY,
    OWN,
    OWN_CARRY,
    SPIN,
    VELOCITY,
)

Array = NDArray[Any]
HOME = complex(-HALF_LENGTH)
AIM = HALF_GOAL - 2.2 * BALL_RADIUS  # how far from the goal's middle `strong` shoots


class Script(zoo.Policy):
    def act(self, observations: Array, deterministic: bool) -> Array:
        actions = self.actions(np.asarray(observations, np.float32))
        return nearest_moves(actions) if isinstance(self.action_space, spaces.Discrete) else actions

    @abstractmethod
    def actions(self, observations: Array) -> Array: ...


class Weak(Script):
    """Jogs after the ball, and kicks it anywhere up the pitch."""

    def actions(self, observations: Array) -> Array:
        return _weak(observations)


class Strong(Script):
    """Guards its goal, intercepts the ball when it would get there first, and aims."""

    def actions(self, observations: Array) -> Array:
        return _strong(observations)


@zoo.compiled()
def _vector(seen: Array, at: int) -> complex:
    return complex(seen[at], seen[at + 1])


@zoo.compiled()
def _miss(seen: Array, target: complex) -> float:
    """The angle from the player's heading to `target`."""
    return phase((target - _vector(seen, OWN)) * rect(1.0, -float(seen[HEADING])))


@zoo.compiled()
def _command(seen: Array, goal: complex, look: complex, shoot: bool, pace: float) -> Any:
    """The action that runs to `goal` while it turns to `look`, braking in time for both."""
    force = pace * capped(4 * (goal - _vector(seen, OWN)) - 0.35 * _vector(seen, VELOCITY), 1)
    torque = clamp(3 * _miss(seen, look) - 0.06 * seen[SPIN], 1)
    return force.real, force.imag, torque, 1.0 if shoot else 0.0


@zoo.compiled()
def _weak(observations: Array) -> Array:
    actions = np.empty((len(observations), 4), np.float32)
    for i, seen in enumerate(observations):
        target = _vector(seen, OWN) + 1 if seen[OWN_CARRY] else _vector(seen, BALL)
        shoot = seen[OWN_CARRY] > 0 and abs(seen[HEADING]) < 0.7
        actions[i] = _command(seen, target, target, shoot, 0.55)
    return actions


@zoo.compiled()
def _strong(observations: Array) -> Array:
    actions = np.empty((len(observations), 4), np.float32)
    for i, seen in enumerate(observations):
        ball = _vector(seen, BALL)
        if seen[OWN_CARRY]:
            actions[i] = _attack(seen)
            continue
        meeting, mine, on_target = _interception(seen, OWN)
        if seen[OTHER_CARRY] or (_interception(seen, OTHER)[1] + 2 < mine and not on_target):
            meeting = _guard_post(_vector(seen, OWN), ball)
        actions[i] = _command(seen, meeting, ball, False, 1)
    return actions


@zoo.compiled()
def _guard_post(own: complex, ball: complex) -> complex:
    """Get between the ball and the goal first, and then back off to narrow the angle."""
    line = unit(ball - HOME)
    return HOME + line * min(max(dot(own - HOME, line) - 0.6, 1.2), norm(ball - HOME) - 0.3)


@zoo.compiled()
def _interception(seen: Array, player: int) -> tuple[complex, int, bool]:
    """Where a player could first reach the rolling ball, in how many steps, and if it is too late.

    It is too late if the ball goes in first. The place is then where it comes closest.
    """
    ball, velocity = _vector(seen, BALL), _vector(seen, BALL_VELOCITY)
    start = _vector(seen, player) + 0.15 * _vector(seen, player + VELOCITY)
    closest, least = ball, np.inf
    for steps in range(1, 60):
        ball += STEP * velocity
        velocity *= 1 - BALL_DRAG * STEP
        if abs(ball.imag) > HALF_WIDTH - BALL_RADIUS and ball.imag * velocity.imag > 0:
            velocity = complex(velocity.real, -BOUNCE * velocity.imag)
        if abs(ball.real) > HALF_LENGTH - BALL_RADIUS and ball.real * velocity.real > 0:
            if abs(ball.imag) < HALF_GOAL:
                return closest, 60, ball.real < 0
            velocity = complex(-BOUNCE * velocity.real, velocity.imag)
        short = norm(ball - start) - REACH / 2 - TOP_SPEED * STEP * max(steps - 3, 0)
        if short < 0:
            return ball, steps, False
        if short < least:
            closest, least = ball, short
    return ball, 60, False


@zoo.compiled()
def _attack(seen: Array) -> Any:
    """Run for the corner of the goal that is less covered, and shoot once the way is free."""
    own, other = _vector(seen, OWN), _vector(seen, OTHER)
    offside = ((other - own) * unit(HALF_LENGTH - own).conjugate()).imag
    corner = complex(HALF_LENGTH, copysign(AIM, -offside))
    way, distance = unit(corner - own), norm(corner - own)
    along = dot(other - own, way)
    gap = norm(other - own - along * way)
    free = along < 0 or gap > REACH + 0.12 * along
    aimed = abs(_miss(seen, corner)) * distance < 1.2 * BALL_RADIUS
    swerve = 0j if free else 0.6j * way * copysign(1, corner.imag)
    return _command(seen, own + way + swerve, corner, aimed and free, 1)
