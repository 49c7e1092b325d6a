"""The equations of motion of Gymnasium's classic-control tasks.

Each function advances one env's `state` by a step, in place. It returns the reward, and whether
the episode has terminated. `option` is the value of the task's one keyword argument.
"""

from math import cos, pi, sin
from typing import Any

import numpy as np
from numpy.typing import NDArray

import zoo

Floats = NDArray[np.floating[Any]]
Outcome = tuple[float, bool]
Four = tuple[float, float, float, float]


@zoo.compiled(inline="always")
def _clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@zoo.compiled(inline="always")
def _wrapped(angle: float) -> float:
    return (angle + pi) % (2 * pi) - pi


@zoo.compiled(inline="always")
def cart_pole(state: Floats, action: float, option: float) -> Outcome:
    """Step a 1 kg cart with a 0.1 kg pole of 1 m (Barto et al., 1983).

    With `option`, a fall pays -1 and any other step 0.
    """
    dt, mass, pole_mass, half_pole = 0.02, 1.1, 0.1, 0.5
    x, speed, angle, spin = state[0], state[1], state[2], state[3]
    push = (20 * action - 10 + pole_mass * half_pole * spin**2 * sin(angle)) / mass
    inertia = half_pole * (4 / 3 - pole_mass * cos(angle) ** 2 / mass)
    angular_accel = (9.8 * sin(angle) - cos(angle) * push) / inertia
    accel = push - pole_mass * half_pole * angular_accel * cos(angle) / mass
    x, angle = x + dt * speed, angle + dt * spin
    state[0], state[1] = x, speed + dt * accel
    state[2], state[3] = angle, spin + dt * angular_accel
    fell = abs(x) > 2.4 or abs(angle) > pi / 15
    return 0.0 - fell if option else 1.0, fell


@zoo.compiled(fastmath=False, error_model="numpy")
def _acrobot_rates(state: Four, torque: float) -> Four:
    """Return d(state)/dt, for links of unit length, mass and inertia (Sutton and Barto, 1998)."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    whole, coupling, lower = 3.5 + cos(elbow), 1.25 + cos(elbow) / 2, 1.25  # the inertia matrix
    lower_load = 4.9 * sin(shoulder + elbow)
    coriolis = sin(elbow) * elbow_spin * (elbow_spin / 2 + shoulder_spin)
    load = 14.7 * sin(shoulder) + lower_load - coriolis
    drive = torque + coupling / whole * load - shoulder_spin**2 * sin(elbow) / 2 - lower_load
    elbow_accel = drive / (lower - coupling**2 / whole)
    return shoulder_spin, elbow_spin, -(coupling * elbow_accel + load) / whole, elbow_accel


@zoo.compiled(fastmath=False)
def _plus(a: Four, scale: float, b: Four) -> Four:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2], a[3] + scale * b[3]


@zoo.compiled(inline="always")
def acrobot(state: Floats, action: float, option: float) -> Outcome:
    """Take one fourth-order Runge-Kutta step."""
    dt, torque, start = 0.2, action - 1, (state[0], state[1], state[2], state[3])
    k1 = _acrobot_rates(start, torque)
    k2 = _acrobot_rates(_plus(start, dt / 2, k1), torque)
    k3 = _acrobot_rates(_plus(start, dt / 2, k2), torque)
    k4 = _acrobot_rates(_plus(start, dt, k3), torque)
    rates = _plus(_plus(_plus(k1, 2.0, k2), 2.0, k3), 1.0, k4)
    shoulder, elbow, shoulder_spin, elbow_spin = _plus(start, dt / 6, rates)
    state[0], state[1] = _wrapped(shoulder), _wrapped(elbow)
    state[2], state[3] = _clamp(shoulder_spin, 4 * pi), _clamp(elbow_spin, 9 * pi)
    is_above = cos(state[0]) + cos(state[0] + state[1]) < -1
    return is_above - 1.0, is_above


@zoo.compiled(inline="always")
def pendulum(state: Floats, action: float, option: float) -> Outcome:
    """Step a rod of unit length and mass, which is upright at angle 0. `option` is gravity."""
    dt, angle, spin, torque = 0.05, state[0], state[1], _clamp(action, 2)
    reward = -(_wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2)
    spin = _clamp(spin + dt * (1.5 * option * sin(angle) + 3 * torque), 8)
    state[0], state[1] = angle + dt * spin, spin
    return reward, False


@zoo.compiled(inline="always")
def _drive(state: Floats, push: float, goal: float, goal_speed: float) -> bool:
    """Step the car (Moore, 1990), and return True at the goal. The left edge stops it."""
    speed = _clamp(state[1] + push - 0.0025 * cos(3 * state[0]), 0.07)
    x = min(max(state[0] + speed, -1.2), 0.6)
    state[0], state[1] = x, max(speed, 0.0) if x == -1.2 else speed
    return bool(state[0] >= goal and state[1] >= goal_speed)


@zoo.compiled(inline="always")
def mountain_car(state: Floats, action: float, option: float) -> Outcome:
    """`option` is the minimum speed at the goal."""
    return -1.0, _drive(state, 0.001 * (action - 1), 0.5, option)


@zoo.compiled(inline="always")
def continuous_mountain_car(state: Floats, action: float, option: float) -> Outcome:
    at_goal = _drive(state, 0.0015 * _clamp(action, 1), 0.45, option)
    return 100 * at_goal - 0.1 * action**2, at_goal
