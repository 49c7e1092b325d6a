"""A scripted player of another style than `strong`, for scores that no training has seen."""

from math import copysign

import numpy as np

import zoo
from zoo_soccer.physics import (
    BALL_RADIUS,
    BOUNCE,
    HALF_LENGTH,
    HALF_WIDTH,
    REACH,
    dot,
    norm,
    subroutine,
    unit,
)
from zoo_soccer.rules import BALL, OTHER, OTHER_CARRY, OWN, OWN_CARRY
from zoo_soccer.scripted import HOME, ScriptedPolicy
from zoo_soccer.steering import Action, Array, action_towards, angle_to, interception, vector, write

WALL = HALF_WIDTH - BALL_RADIUS  # where the ball turns


class Presser(ScriptedPolicy):
    """Never waits in its goal. It closes down whoever has the ball, and shoots off the walls."""

    def actions(self, observations: Array) -> Array:
        return _presser(observations)


@zoo.compiled()
def _presser(observations: Array) -> Array:
    actions = np.empty((len(observations), 4), np.float32)
    for i, obs in enumerate(observations):
        write(actions[i], _attack(obs) if obs[OWN_CARRY] else _press(obs))
    return actions


@subroutine
def _press(obs: Array) -> Action:
    """Race for a loose ball. If the other would be first, come at it from the side of the goal."""
    ball, position = vector(obs, BALL), vector(obs, OWN)
    target, steps_needed, on_target = interception(obs, OWN)
    their_meeting, their_steps, _ = interception(obs, OTHER)
    if obs[OTHER_CARRY] or (their_steps < steps_needed and not on_target):
        threat = ball if obs[OTHER_CARRY] else their_meeting
        line = unit(HOME - threat)
        along = dot(position - threat, line)
        aside = norm(position - threat - along * line)
        target = threat + line * min(max(along - 0.5 + aside, 2 * aside), norm(HOME - threat) - 0.5)
    return action_towards(obs, target, ball, False, 1)


@subroutine
def _attack(obs: Array) -> Action:
    """Shoot straight at an open goal, and otherwise off the wall that is farther from the other."""
    position, other = vector(obs, OWN), vector(obs, OTHER)
    aim = complex(HALF_LENGTH)
    direction = unit(aim - position)
    relative = (other - position) * direction.conjugate()
    if relative.real > 0 and abs(relative.imag) < REACH + 0.15 * relative.real:
        side = copysign(1, position.imag - other.imag)
        # The goal's image in the wall lies farther out, as a bounce flattens the ball's path.
        aim = complex(HALF_LENGTH, side * (WALL + WALL / BOUNCE))
        direction = unit(complex(0.5, side))
    is_aimed = abs(angle_to(obs, aim)) * norm(aim - position) < 0.35
    return action_towards(obs, position + direction, aim, is_aimed, 1)
