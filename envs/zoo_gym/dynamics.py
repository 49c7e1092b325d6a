"""The equations of motion of Gymnasium's classic-control tasks, compiled for a batch.

Each kernel advances `states`, [env, state], by one step in place. It takes `actions` and returns
rewards and terminations, all [env]. `option` is the value of the task's one keyword argument.
"""

from math import cos, pi, sin
from typing import Any

import numpy as np
from numpy.typing import NDArray

import zoo

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Outcome = tuple[Floats, Flags]


@zoo.compiled(inline="always")
def _clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@zoo.compiled(inline="always")
def _wrapped(angle: float) -> float:
    return (angle + pi) % (2 * pi) - pi


@zoo.compiled()
def cart_pole(states: Floats, actions: Floats, option: float) -> Outcome:
    """Step a 1 kg cart with a 0.1 kg pole of 1 m (Barto et al., 1983).

    With `option`, a fall pays -1 and any other step 0.
    """
    dt, mass, pole_mass, half_pole = 0.02, 1.1, 0.1, 0.5
    fell = np.empty(len(states), np.bool_)
    for i, (x, speed, angle, spin) in enumerate(states):
        push = (20 * actions[i] - 10 + pole_mass * half_pole * spin**2 * sin(angle)) / mass
        inertia = half_pole * (4 / 3 - pole_mass * cos(angle) ** 2 / mass)
        angular_accel = (9.8 * sin(angle) - cos(angle) * push) / inertia
        accel = push - pole_mass * half_pole * angular_accel * cos(angle) / mass
        x, angle = x + dt * speed, angle + dt * spin
        states[i, 0], states[i, 1] = x, speed + dt * accel
        states[i, 2], states[i, 3] = angle, spin + dt * angular_accel
        fell[i] = abs(x) > 2.4 or abs(angle) > pi / 15
    return 0.0 - fell if option else np.ones(len(states)), fell


@zoo.compiled()
def _acrobot_rates(state: Floats, torque: float) -> Floats:
    """Return d(state)/dt, for links of unit length, mass and inertia (Sutton and Barto, 1998)."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    whole, coupling, lower = 3.5 + cos(elbow), 1.25 + cos(elbow) / 2, 1.25  # the inertia matrix
    lower_load = 4.9 * sin(shoulder + elbow)
    coriolis = sin(elbow) * elbow_spin * (elbow_spin / 2 + shoulder_spin)
    load = 14.7 * sin(shoulder) + lower_load - coriolis
    drive = torque + coupling / whole * load - shoulder_spin**2 * sin(elbow) / 2 - lower_load
    elbow_accel = drive / (lower - coupling**2 / whole)
    return np.array(
        [shoulder_spin, elbow_spin, -(coupling * elbow_accel + load) / whole, elbow_accel]
    )


@zoo.compiled()
def acrobot(states: Floats, actions: Floats, option: float) -> Outcome:
    """Take one fourth-order Runge-Kutta step."""
    dt = 0.2
    for i, state in enumerate(states):
        k1 = _acrobot_rates(state, actions[i] - 1)
        k2 = _acrobot_rates(state + dt / 2 * k1, actions[i] - 1)
        k3 = _acrobot_rates(state + dt / 2 * k2, actions[i] - 1)
        k4 = _acrobot_rates(state + dt * k3, actions[i] - 1)
        shoulder, elbow, shoulder_spin, elbow_spin = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        state[0], state[1] = _wrapped(shoulder), _wrapped(elbow)
        state[2], state[3] = _clamp(shoulder_spin, 4 * pi), _clamp(elbow_spin, 9 * pi)
    above = np.cos(states[:, 0]) + np.cos(states[:, 0] + states[:, 1]) < -1
    return above - 1.0, above


@zoo.compiled()
def pendulum(states: Floats, actions: Floats, option: float) -> Outcome:
    """Step a rod of unit length and mass, which is upright at angle 0. `option` is gravity."""
    dt, rewards = 0.05, np.empty(len(states))
    for i, (angle, spin) in enumerate(states):
        torque = _clamp(actions[i], 2)
        rewards[i] = -(_wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin = _clamp(spin + dt * (1.5 * option * sin(angle) + 3 * torque), 8)
        states[i, 0], states[i, 1] = angle + dt * spin, spin
    return rewards, np.zeros(len(states), np.bool_)


@zoo.compiled()
def _drive(states: Floats, pushes: Floats, goal: float, goal_speed: float) -> NDArray[np.bool_]:
    """Step the cars (Moore, 1990), and return which reached the goal. The left edge stops a car."""
    for i, (x, speed) in enumerate(states):
        speed = _clamp(speed + pushes[i] - 0.0025 * cos(3 * x), 0.07)
        x = min(max(x + speed, -1.2), 0.6)
        states[i, 0], states[i, 1] = x, max(speed, 0.0) if x == -1.2 else speed
    return (states[:, 0] >= goal) & (states[:, 1] >= goal_speed)


@zoo.compiled()
def mountain_car(states: Floats, actions: Floats, option: float) -> Outcome:
    """`option` is the minimum speed at the goal."""
    return np.full(len(states), -1.0), _drive(states, 0.001 * (actions - 1), 0.5, option)


@zoo.compiled()
def continuous_mountain_car(states: Floats, actions: Floats, option: float) -> Outcome:
    at_goal = _drive(states, 0.0015 * actions.clip(-1, 1), 0.45, option)
    return 100 * at_goal - 0.1 * actions**2, at_goal


@zoo.compiled()
def observe(states: Floats, angles: int, observations: Floats) -> None:
    """Write the states, with each of the first `angles` entries as a cosine and a sine."""
    for i in range(len(states)):
        for j in range(angles):
            angle = states[i, j]
            observations[i, 2 * j], observations[i, 2 * j + 1] = cos(angle), sin(angle)
        for j in range(angles, states.shape[1]):
            observations[i, angles + j] = states[i, j]


@zoo.compiled()
def count_step(steps: NDArray[np.int64], limit: float, terminated: Flags, truncated: Flags) -> bool:
    """Add one to `steps`, write which have reached `limit`, and return True if any episode ends."""
    has_ended = False
    for i in range(len(steps)):
        steps[i] += 1
        truncated[i] = steps[i] >= limit
        has_ended |= terminated[i] | truncated[i]
    return has_ended
