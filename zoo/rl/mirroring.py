"""Shows a collector's network each env as it is, or mirrored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.protocols.agent import Setup

Mask = NDArray[np.bool_]


class MirroredView:
    """`flips` says which envs are mirrored now, under the mode of the setting `agent.mirror`.

    "canonical" mirrors each observation that is on the other side. "augment" mirrors whole
    episodes at random, as mirroring rows afterwards would make them off-policy.
    """

    def __init__(self, setup: Setup, mode: str) -> None:
        self._env, self._rng, self._mode = setup.env, setup.rng, mode
        self._mirror = None if mode == "off" else setup.mirror
        self.is_on = self._mirror is not None
        self._by_index = self._mirror and self._mirror.by_index(setup.env.single_action_space)
        self.flips = np.zeros(setup.env.num_envs, bool)
        self.begin_episodes(np.ones(setup.env.num_envs, bool))

    def begin_episodes(self, envs: Mask) -> None:
        if self._mode == "augment":
            self.flips[envs] = self._rng.random(envs.sum()) < 0.5

    def observations(self) -> Any:
        return self._mirrored(self._env.observation, slice(None))

    def final_observations(self, envs: Mask) -> Any:
        """Return the true last observations of episodes that just ended."""
        return self._mirrored(self._env.final_observations(envs), envs)

    def action_masks(self) -> Mask | None:
        """Return the masks that go with the latest `observations`, or None if there are none."""
        masks = self._env.action_masks
        return self._by_index.action_masks(masks, self.flips) if self._by_index else masks

    def final_action_masks(self, envs: Mask) -> Mask:
        masks, flips = self._env.final_action_masks(envs), self.flips[envs]
        if self._mirror and self._mode == "canonical":
            flips = self._mirror.flips(self._env.final_observations(envs))
        return np.asarray(self._by_index.action_masks(masks, flips)) if self._by_index else masks

    def actions(self, actions: Any) -> Any:
        """Convert between the network's actions and the env's. A mirror undoes itself."""
        return np.asarray(self._mirror.actions(actions, self.flips)) if self._mirror else actions

    def _mirrored(self, observations: Any, envs: Mask | slice) -> Any:
        if not self._mirror:
            return observations
        if self._mode != "canonical":
            return self._mirror.observations(observations, self.flips[envs])
        flips = self._mirror.flips(observations)
        if isinstance(envs, slice):  # nothing acts on a final observation
            self.flips = flips
        return self._mirror.observations(observations, flips)
