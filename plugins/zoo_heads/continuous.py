"""Heads that add noise to continuous actions, in the actions' own units."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

import zoo

Array = NDArray[Any]


class Gaussian(zoo.Head):
    """Adds independent Gaussian noise to each dimension of the greedy action."""

    parameter = "the standard deviation of the noise"
    action_space: spaces.Box

    def objection(self) -> str | None:
        space = self.action_space
        if not (isinstance(space, spaces.Box) and "float" in str(space.dtype)):
            return f"it needs continuous actions, and these are {space}"
        return None if self.value > 0 else "its standard deviation must be above 0"

    def draw(self, observations: Any) -> Array:
        actions = self.rng.normal(self.greedy(observations), self.value)
        return np.asarray(actions, self.action_space.dtype)

    def log_probabilities(self, observations: Any, actions: Array) -> Array:
        log_densities = self._log_densities(self.greedy(observations).astype(float), actions)
        return np.asarray(log_densities.reshape(len(actions), -1).sum(1))

    def _log_densities(self, means: Array, actions: Array) -> Array:
        log_normalizer = np.log(self.value * np.sqrt(2 * np.pi))
        return np.asarray(-0.5 * ((actions - means) / self.value) ** 2 - log_normalizer)


class Truncated(Gaussian):
    """A Gaussian around the greedy action, truncated to the bounds and renormalised."""

    def _cdf_at_bounds(self, means: Array) -> tuple[Array, Array]:
        space = self.action_space
        return ndtr((space.low - means) / self.value), ndtr((space.high - means) / self.value)

    def draw(self, observations: Any) -> Array:
        means, space = self.greedy(observations).astype(float), self.action_space
        actions = means + self.value * ndtri(self.rng.uniform(*self._cdf_at_bounds(means)))
        return np.asarray(actions.clip(space.low, space.high), space.dtype)  # for rounding errors

    def _log_densities(self, means: Array, actions: Array) -> Array:
        low, high = self._cdf_at_bounds(means)
        inside = (self.action_space.low <= actions) & (actions <= self.action_space.high)
        return np.where(
            inside, super()._log_densities(means, actions) - np.log(high - low), -np.inf
        )
