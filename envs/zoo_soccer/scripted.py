"""Opponents that need no training. Each sees what a learner sees, and has the same actions."""

from abc import abstractmethod
from math import atan2, copysign, cos, sin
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
    subroutine,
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
Action = tuple[float, float, float, float]
HOME = complex(-HALF_LENGTH)
AIM = HALF_GOAL - 2.2 * BALL_RADIUS  # how far from the goal's middle `strong` shoots


class ScriptedPolicy(zoo.Policy):
    def act(self, observations: Array, deterministic: bool) -> Array:
        actions = self.actions(np.asarray(observations, np.float32))
        return nearest_moves(actions) if isinstance(self.action_space, spaces.Discrete) else actions

    @abstractmethod
    def actions(self, observations: Array) -> Array: ...


class Weak(ScriptedPolicy):
    """Jogs after the ball, and kicks it anywhere up the pitch."""

    def actions(self, observations: Array) -> Array:
        return _weak(observations)


class Strong(ScriptedPolicy):
    """Guards its goal, intercepts the ball when it would get there first, and aims."""

    def actions(self, observations: Array) -> Array:
        return _strong(observations)


@subroutine
def _vector(obs: Array, index: int) -> complex:
    return complex(obs[index], obs[index + 1])


@subroutine
def _angle_to(obs: Array, target: complex) -> float:
    """Return the angle from the player's heading to `target`."""
    heading = np.float64(obs[HEADING])
    turned = (target - _vector(obs, OWN)) * complex(cos(heading), -sin(heading))
    return atan2(turned.imag, turned.real)


@subroutine
def _action_towards(obs: Array, goal: complex, look: complex, shoot: bool, pace: float) -> Action:
    """Return the action that runs to `goal` and turns to `look`, braking in time for both."""
    force = pace * capped(4 * (goal - _vector(obs, OWN)) - 0.35 * _vector(obs, VELOCITY), 1)
    torque = clamp(3 * _angle_to(obs, look) - 0.06 * obs[SPIN], 1)
    return force.real, force.imag, torque, 1.0 if shoot else 0.0


@subroutine
def _write(out: Array, action: Action) -> None:
    out[0], out[1], out[2], out[3] = action  # assigning a whole row takes seconds to compile


@zoo.compiled()
def _weak(observations: Array) -> Array:
    actions = np.empty((len(observations), 4), np.float32)
    for i, obs in enumerate(observations):
        target = _vector(obs, OWN) + 1 if obs[OWN_CARRY] else _vector(obs, BALL)
        shoot = obs[OWN_CARRY] > 0 and abs(obs[HEADING]) < 0.7
        _write(actions[i], _action_towards(obs, target, target, shoot, 0.55))
    return actions


@zoo.compiled()
def _strong(observations: Array) -> Array:
    actions = np.empty((len(observations), 4), np.float32)
    for i, obs in enumerate(observations):
        ball = _vector(obs, BALL)
        if obs[OWN_CARRY]:
            _write(actions[i], _attack(obs))
            continue
        meeting, steps_needed, on_target = _interception(obs, OWN)
        if obs[OTHER_CARRY] or (_interception(obs, OTHER)[1] + 2 < steps_needed and not on_target):
            meeting = _guard_position(_vector(obs, OWN), ball)
        _write(actions[i], _action_towards(obs, meeting, ball, False, 1))
    return actions


@subroutine
def _guard_position(position: complex, ball: complex) -> complex:
    """Return where to defend: first between ball and goal, and then farther back on that line."""
    line = unit(ball - HOME)
    return HOME + line * min(max(dot(position - HOME, line) - 0.6, 1.2), norm(ball - HOME) - 0.3)


@subroutine
def _interception(obs: Array, player: int) -> tuple[complex, int, bool]:
    """Return where and in how many steps a player can reach the ball, and if it concedes first.

    If the ball enters a goal first, the position is where the player comes closest to it.
    """
    ball, velocity = _vector(obs, BALL), _vector(obs, BALL_VELOCITY)
    start = _vector(obs, player) + 0.15 * _vector(obs, player + VELOCITY)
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


@subroutine
def _attack(obs: Array) -> Action:
    """Run for the corner of the goal that is less covered, and shoot once the line is clear."""
    position, other = _vector(obs, OWN), _vector(obs, OTHER)
    lateral_offset = ((other - position) * unit(HALF_LENGTH - position).conjugate()).imag
    corner = complex(HALF_LENGTH, copysign(AIM, -lateral_offset))
    direction, distance = unit(corner - position), norm(corner - position)
    along = dot(other - position, direction)
    gap = norm(other - position - along * direction)
    free = along < 0 or gap > REACH + 0.12 * along
    aimed = abs(_angle_to(obs, corner)) * distance < 1.2 * BALL_RADIUS
    swerve = 0j if free else 0.6j * direction * copysign(1, corner.imag)
    return _action_towards(obs, position + direction + swerve, corner, aimed and free, 1)
