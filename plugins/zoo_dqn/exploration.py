"""Epsilon-greedy exploration, whose random actions may last for several steps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class EpsilonGreedy:
    """Each env plays greedily or holds one random action, and keeps that with the chance `repeat`.

    Holding an action goes further than dithering does, as in Dabney et al. (2021).
    """

    def __init__(self, envs: int, repeat: float, rng: np.random.Generator) -> None:
        self._repeat, self._rng, self._envs = repeat, rng, np.arange(envs)
        self._is_random, self._held = np.zeros(envs, bool), np.zeros(envs, np.int64)

    def actions(self, q_values: Array, masks: Array | None, is_new: Array, epsilon: float) -> Array:
        """Return [env]. `q_values` and `masks` are [env, action]. A new episode draws anew."""
        keeping, exploring = self._rng.random((2, len(q_values)))
        draws, redraws = self._rng.random(q_values.shape), is_new | (keeping >= self._repeat)
        replaces = redraws
        if masks is not None:
            q_values, draws = np.where(masks, q_values, -np.inf), np.where(masks, draws, -1)
            replaces = redraws | ~masks[self._envs, self._held]
        self._is_random = np.where(redraws, exploring < epsilon, self._is_random)
        self._held = np.where(replaces, draws.argmax(1), self._held)
        return np.where(self._is_random, self._held, q_values.argmax(1))

    def state_dict(self) -> dict[str, Any]:
        return {"is_random": self._is_random, "held": self._held}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._is_random[...], self._held[...] = state["is_random"], state["held"]
