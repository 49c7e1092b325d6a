"""Exploration noise for continuous actions."""

import math

import numpy as np
from numpy.typing import NDArray

from zoo.protocols.schedules import present
from zoo.state import State


class OrnsteinUhlenbeck:
    """x += theta * (mu - x) * dt + sigma * sqrt(dt) * N(0, 1), with `shape` as [env, action].

    The default, theta = dt = 1, forgets x at once, and so is plain Gaussian noise.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        rng: np.random.Generator,
        sigma: float,
        theta: float = 1,
        dt: float = 1,
        mu: float = 0,
    ) -> None:
        self._pull, self._sigma, self._root_dt = theta * dt, sigma, math.sqrt(dt)
        self._mu, self._rng = mu, rng
        self._x: NDArray[np.float64] = np.full(shape, mu, float)

    def sample(self) -> NDArray[np.float64]:
        shocks = present(self._sigma) * self._root_dt * self._rng.standard_normal(self._x.shape)
        self._x = self._x + self._pull * (self._mu - self._x) + shocks
        return self._x

    def reset(self, envs: NDArray[np.bool_]) -> None:
        """Restart the process of these envs at its mean."""
        if np.count_nonzero(envs):
            self._x = np.where(envs[:, None], self._mu, self._x)

    def state_dict(self) -> State:
        return {"x": self._x}

    def load_state_dict(self, state: State) -> None:
        self._x = state["x"]
