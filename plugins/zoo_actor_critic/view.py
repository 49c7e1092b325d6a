"""Shows the network each env as it is, or in the env's mirror."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import zoo


class View(nn.Module):
    """`canonical` mirrors each observation that is on the other side. `augment` mirrors whole
    episodes at random, as mirroring rows afterwards would make them off-policy.
    """

    flips: Tensor

    def __init__(self, setup: zoo.Setup, mode: str) -> None:
        super().__init__()
        self._env, self._rng, self._mode = setup.env, setup.rng, mode
        self._mirror = None if mode == "off" else setup.mirror
        self.register_buffer("flips", torch.zeros(setup.env.num_envs, dtype=torch.bool))
        self.begin(np.ones(setup.env.num_envs, bool))

    def begin(self, episodes: NDArray[np.bool_]) -> None:
        if self._mode == "augment":
            self.flips.numpy()[episodes] = self._rng.random(episodes.sum()) < 0.5

    def look(self) -> Any:
        """The latest observations."""
        return self._shown(self._env.observation, slice(None))

    def last(self, episodes: NDArray[np.bool_]) -> Any:
        """The true last observations of episodes that just ended."""
        return self._shown(self._env.final_observations(episodes), episodes)

    def _shown(self, observations: Any, envs: Any) -> Any:
        if not self._mirror:
            return observations
        if self._mode == "canonical":
            self.flips.numpy()[envs] = self._mirror.flips(observations)
        return self._mirror.observations(observations, self.flips.numpy()[envs])

    def for_env(self, actions: NDArray[Any]) -> Any:
        """The actions that were chosen for what `look` gave, as the env has to get them."""
        return self._mirror.actions(actions, self.flips.numpy()) if self._mirror else actions
