"""The base class of natively batched envs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Info = dict[str, Any]


class BatchedEnv(VectorEnv[Any, Any, NDArray[Any]]):
    """A `VectorEnv` with same-step autoreset. Subclasses write `reset` and `step`."""

    def __init__(
        self,
        num_envs: int,
        spaces: Sequence[Space[Any]],
        metadata: Mapping[str, Any],
        render_mode: str | None = None,
    ) -> None:
        """Take the observation space and the action space of a single env as `spaces`."""
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(one, num_envs) for one in spaces)
        self.metadata = {**metadata, "autoreset_mode": AutoresetMode.SAME_STEP}

    def to_reset(self, seed: Any, options: Info | None) -> tuple[Mask, dict[int, int]]:
        """Return the mask of the envs that `reset` has to reset, and their seeds by index."""
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        if seed is None:
            return mask, {}
        seeds = range(seed, seed + self.num_envs) if isinstance(seed, int | np.integer) else seed
        pairs = enumerate(zip(mask, seeds, strict=True))
        return mask, {i: each for i, (reset, each) in pairs if reset and each is not None}

    def final_info(self, ended: Mask, last: Any, **results: NDArray[Any]) -> Info:
        """Return the entries of a step's info that describe the episodes that `ended`.

        `last` has one observation for each of those, as `observations[ended]` has for an array.
        Each result has a value for every env.
        """
        if isinstance(last, Mapping):
            raise TypeError("final_info takes a list of observations, and not a dict of batches")
        final = np.empty(self.num_envs, object)
        for index, observation in zip(ended.nonzero()[0].tolist(), last, strict=True):
            final[index] = observation
        results = {f"_{name}": ended for name in results if name[0] != "_"} | results
        return {
            "final_obs": final,
            "_final_obs": ended,
            "final_info": results,
            "_final_info": ended,
        }
