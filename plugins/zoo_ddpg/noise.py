"""Exploration noise, with one process for each env."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo_ddpg.settings import DDPGSettings


class Noise:
    """Ornstein-Uhlenbeck: x += theta * (mu - x) * dt + sigma * sqrt(dt) * N(0, 1).

    Gaussian noise is the case theta = dt = 1, which forgets x at once.
    """

    def __init__(self, shape: tuple[int, int], settings: DDPGSettings, rng: np.random.Generator):
        drifts = settings.noise == "ou"
        theta, dt = (settings.noise_theta, settings.noise_dt) if drifts else (1, 1)
        self._pull, self._kick = theta * dt, settings.noise_sigma * math.sqrt(dt)
        self._mu, self._rng = settings.noise_mu, rng
        self._x: NDArray[np.float64] = np.full(shape, self._mu)

    def draw(self) -> NDArray[np.float64]:
        kicks = self._kick * self._rng.standard_normal(self._x.shape)
        self._x = self._x + self._pull * (self._mu - self._x) + kicks
        return self._x

    def reset(self, ended: NDArray[np.bool_]) -> None:
        self._x = np.where(ended[:, None], self._mu, self._x)

    def state_dict(self) -> dict[str, Any]:
        return {"x": self._x}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._x = state["x"]
