"""Reads the action masks of a vector env, which gives one for each of its envs."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from zoo.envs.checks.masks import Info, MaskReader, mask_method
from zoo.protocols.capabilities import ACTIVE, IDLE_ROWS, VectorSnapshots
from zoo.protocols.masks import ACTION_MASK, MASKED


class Masks(VectorWrapper):
    """Behind it every info has a checked "action_mask", as flat int8, and `metadata` says so."""

    def __init__(self, name: str, env: VectorEnv) -> None:
        super().__init__(env)
        self.metadata = {**env.metadata, MASKED: True}
        self._reader = MaskReader(f"the batched {name}", env.single_action_space, mask_method(env))
        if isinstance(env, VectorSnapshots):
            self.snapshot, self.restore = env.snapshot, env.restore

    def reset(self, **arguments: Any) -> Any:
        observations, info = self.env.reset(**arguments)
        return observations, self._with_masks(observations, info)

    def step(self, actions: Any) -> Any:
        observations, *results, info = self.env.step(actions)
        return observations, *results, self._with_masks(observations, info)

    def _with_masks(self, observations: Any, info: Info) -> Info:
        idle = ~info[ACTIVE] if self.metadata.get(IDLE_ROWS) else None
        masks = self._reader.check(self._reader.find(observations, info), self.num_envs, idle)
        return {**info, ACTION_MASK: masks, f"_{ACTION_MASK}": np.ones(self.num_envs, bool)}
