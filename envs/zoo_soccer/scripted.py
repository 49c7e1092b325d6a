"""Opponents that need no training. Each sees what a learner sees, and has the same actions."""

from abc import abstractmethod
from math import copysign

import numpy as np
from gymnasium import spaces

import zoo
from zoo_soccer.physics import (
    BALL_RADIUS,
    HALF_GOAL,
    HALF_LENGTH,
    REACH,
    dot,
    norm,
    subroutine,
    unit,
)
from zoo_soccer.pitches import nearest_moves
from zoo_soccer.rules import (
    BALL,
    HEADING,
    OTHER,
    OTHER_CARRY,
    OWN,
    OWN_CARRY,
)
from zoo_soccer.steering import Action, Array, action_towards, angle_to, interception, vector, write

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


@zoo.compiled()
def _weak(observations: Array) -> Array:
    actions = np.empty((len(observations), 4), np.float32)
    for i, obs in enumerate(observations):
        target = vector(obs, OWN) + 1 if obs[OWN_CARRY] else vector(obs, BALL)
        shoot = obs[OWN_CARRY] > 0 and abs(obs[HEADING]) < 0.7
        write(actions[i], action_towards(obs, target, target, shoot, 0.55))
    return actions


@zoo.compiled()
def _strong(observations: Array) -> Array:
    actions = np.empty((len(observations), 4), np.float32)
    for i, obs in enumerate(observations):
        ball = vector(obs, BALL)
        if obs[OWN_CARRY]:
            write(actions[i], _attack(obs))
            continue
        meeting, steps_needed, on_target = interception(obs, OWN)
        if obs[OTHER_CARRY] or (interception(obs, OTHER)[1] + 2 < steps_needed and not on_target):
            meeting = _guard_position(vector(obs, OWN), ball)
        write(actions[i], action_towards(obs, meeting, ball, False, 1))
    return actions


@subroutine
def _guard_position(position: complex, ball: complex) -> complex:
    """Return where to defend: first between ball and goal, and then farther back on that line."""
    line = unit(ball - HOME)
    return HOME + line * min(max(dot(position - HOME, line) - 0.6, 1.2), norm(ball - HOME) - 0.3)


@subroutine
def _attack(obs: Array) -> Action:
    """Run for the corner of the goal that is less covered, and shoot once the line is clear."""
    position, other = vector(obs, OWN), vector(obs, OTHER)
    lateral_offset = ((other - position) * unit(HALF_LENGTH - position).conjugate()).imag
    corner = complex(HALF_LENGTH, copysign(AIM, -lateral_offset))
    direction, distance = unit(corner - position), norm(corner - position)
    along = dot(other - position, direction)
    gap = norm(other - position - along * direction)
    free = along < 0 or gap > REACH + 0.12 * along
    aimed = abs(angle_to(obs, corner)) * distance < 1.2 * BALL_RADIUS
    swerve = 0j if free else 0.6j * direction * copysign(1, corner.imag)
    return action_towards(obs, position + direction + swerve, corner, aimed and free, 1)
