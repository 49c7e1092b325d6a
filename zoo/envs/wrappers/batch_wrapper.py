"""The base of the wrappers around a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from zoo.envs import infos
from zoo.protocols.capabilities import VectorSnapshots
from zoo.spaces import select
from zoo.state import State

Info = dict[str, Any]
Mask = NDArray[np.bool_]


class BatchWrapper(VectorWrapper):
    """Adds its own state for each env to the snapshots of the batch beneath, if that has any."""

    env: Any

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        if isinstance(env, VectorSnapshots):
            self.snapshot, self.restore = self._snapshot, self._restore

    def _save(self, index: int) -> State:
        raise NotImplementedError

    def _load(self, index: int, snapshot: State) -> None:
        raise NotImplementedError

    def _observations(self, inner: Any) -> Any:
        return inner

    def _snapshot(self) -> list[State]:
        return [{"env": each, **self._save(i)} for i, each in enumerate(self.env.snapshot())]

    def _restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        inner = self.env.restore([snapshot["env"] for snapshot in snapshots], indices)
        chosen = range(self.num_envs) if indices is None else indices
        for index, snapshot in zip(chosen, snapshots, strict=True):
            self._load(index, snapshot)
        return self._observations(inner)

    def _to_reset(self, options: Info | None) -> Mask:
        return np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)

    def _restarted(self, envs: Mask, info: Info) -> tuple[Any, Info]:
        """Reset these envs, and return all observations and an info that keeps the final ones."""
        observations, first = self.env.reset(options={"reset_mask": envs})
        return observations, infos.where(envs, first, info) | final_entries(info)


def with_finals(envs: Mask, observations: Any, info: Info) -> Info:
    """Return a step's info, in which its observations and entries are final for these envs."""
    final = info.get("final_obs", np.empty(len(envs), object))
    kept = select(observations, envs)  # a copy
    for row, index in enumerate(np.flatnonzero(envs).tolist()):
        final[index] = select(kept, row)
    last = infos.where(envs, info, info.get("final_info", {}))
    ended = info.get("_final_obs", False) | envs
    return info | {
        "final_obs": final,
        "final_info": last,
        "_final_obs": ended,
        "_final_info": ended,
    }


def final_entries(info: Info) -> Info:
    return {key: value for key, value in info.items() if str(key).lstrip("_").startswith("final_")}
