"""Compiles the whole step of a batch of classic-control envs, with its time limits and resets."""

from collections.abc import Callable, Sequence
from math import cos, sin
from typing import Any

import numpy as np
from numpy.typing import NDArray

import zoo
from zoo_gym.dynamics import Floats, Outcome
from zoo_gym.generators import Words, uniform

Flags = NDArray[np.bool_]


@zoo.compiled(fastmath=False, _nrt=False)
def observe(state: Floats, observation: Floats) -> None:
    """Write the state. In a longer observation, its first entries are each a cosine and a sine."""
    angles = len(observation) - len(state)
    for j in range(angles):
        observation[2 * j], observation[2 * j + 1] = cos(state[j]), sin(state[j])
    for j in range(angles, len(state)):
        observation[angles + j] = state[j]


def batch_step(
    move: Callable[[Floats, float, float], Outcome],
    starts: Sequence[tuple[float, float]],
    precision: type = np.float64,
) -> Callable[..., bool]:
    """Return the compiled step of a task. It allocates nothing, so a backend can call it.

    An episode begins with its state's first entries drawn from the ranges in `starts`, and rounded
    to `precision`. Any others are 0.
    """
    ranges = np.array(starts)

    def step(
        states: Floats,
        steps: NDArray[np.int64],
        generators: Words,
        option_and_limit: Floats,
        actions: NDArray[Any],
        observations: Floats,
        finals: Floats,
        rewards: Floats,
        terminated: Flags,
        truncated: Flags,
    ) -> bool:
        """Write what follows `actions`, and return True if any episode has ended."""
        option, limit, has_ended = option_and_limit[0], option_and_limit[1], False
        for i in range(len(states)):
            state = states[i]
            rewards[i], terminated[i] = move(state, np.float64(actions[i, 0]), option)
            steps[i] += 1
            truncated[i] = steps[i] >= limit
            if terminated[i] or truncated[i]:
                observe(state, finals[i])
                has_ended, steps[i] = True, 0
                for j in range(len(ranges)):
                    state[j] = precision(uniform(generators[i], ranges[j, 0], ranges[j, 1]))
                for j in range(len(ranges), len(state)):
                    state[j] = 0
            observe(state, observations[i])
        return has_ended

    step.__qualname__ = f"step_{move.__name__}"  # which names its cache files
    return zoo.compiled(fastmath=False, error_model="numpy", _nrt=False)(step)
