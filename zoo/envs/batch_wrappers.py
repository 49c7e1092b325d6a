"""env.time_limit and env.frame_stack around a batched env, which keeps its snapshots."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from zoo.envs.frames import Frames
from zoo.protocols.capabilities import VectorSnapshots
from zoo.protocols.masks import ACTION_MASK, legalized
from zoo.spaces import random_actions, select
from zoo.state import State

Info = dict[str, Any]
Mask = NDArray[np.bool_]


def can_truncate(env: VectorEnv) -> bool:
    """Return True if the env resets only those in "reset_mask", and has its metrics in any step."""
    _, info = env.reset(seed=0)
    actions = random_actions(env.action_space, 1)[0]
    if ACTION_MASK in info:
        actions = legalized(env.action_space, actions, info[ACTION_MASK])
    stepped, *_, info = deepcopy(env.step(actions))
    first = np.arange(env.num_envs) == 0
    try:
        restarted, _ = env.reset(options={"reset_mask": first})
    except Exception:  # it takes no such option
        return False
    has_metrics = all(name in info for name in env.metadata.get("episode_metrics", ()))
    return has_metrics and data_equivalence(select(stepped, ~first), select(restarted, ~first))


class _BatchWrapper(VectorWrapper):
    """Adds its own state for each env to the snapshots of the env beneath, if that has any."""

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


class BatchTimeLimit(_BatchWrapper):
    """Truncates episodes. As with a single env, the last step's info is the final one."""

    def __init__(self, env: VectorEnv, limit: int) -> None:
        super().__init__(env)
        self._limit, self._steps = limit, np.zeros(env.num_envs, np.int64)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._steps[self._to_reset(options)] = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._steps += 1
        at_limit, ended = self._steps >= self._limit, terminated | truncated
        self._steps[ended | at_limit] = 0
        if (cut := at_limit & ~ended).any():
            final_obs = info.get("final_obs", np.empty(self.num_envs, object))
            for index in np.flatnonzero(cut):
                final_obs[index] = deepcopy(select(observations, index))
            final_info = self._where(cut, info, info.get("final_info", {}))
            observations, reset_info = self.env.reset(options={"reset_mask": cut})
            info = self._where(cut, reset_info, info)
            info |= {"final_obs": final_obs, "final_info": final_info}
            info["_final_obs"] = info["_final_info"] = ended | cut
        return observations, rewards, terminated, truncated | at_limit, info

    def _where(self, mask: Mask, chosen: Info, other: Info) -> Info:
        """Return an info with the columns of `chosen` for the envs in `mask`, and else `other`."""
        merged: Info = {}
        for key in {**chosen, **other}:
            first, second = (other | chosen)[key], (chosen | other)[key]
            if str(key).startswith(("_", "final_")) or np.shape(first)[:1] != mask.shape:
                continue
            merged[key] = np.where(mask.reshape(-1, *[1] * (np.ndim(first) - 1)), first, second)
            merged[f"_{key}"] = np.where(
                mask, *(info.get(f"_{key}", key in info) for info in (chosen, other))
            )
        return merged

    def _save(self, index: int) -> State:
        return {"steps": int(self._steps[index])}

    def _load(self, index: int, snapshot: State) -> None:
        self._steps[index] = snapshot["steps"]


class BatchFrameStack(_BatchWrapper):
    def __init__(self, env: VectorEnv, count: int) -> None:
        super().__init__(env)
        self._frames = Frames(env.single_observation_space, count, env.num_envs)
        self.single_observation_space = self._frames.space
        self.observation_space = batch_space(self._frames.space, env.num_envs)
        if "frame_stack" in self._frames.metadata:
            self.metadata = {**env.metadata, "frame_stack": count}

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        envs = self._to_reset(options)
        observations, info = self.env.reset(seed=seed, options=options)
        self._frames.restart(envs, observations)
        return self._frames.observations(), info

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._frames.push(observations)
        for index in np.flatnonzero(ended := terminated | truncated).tolist():
            self._frames.set_newest(index, info["final_obs"][index])
            info["final_obs"][index] = self._frames.observation(index)
        self._frames.restart(ended, observations)
        return self._frames.observations(), rewards, terminated, truncated, info

    def _save(self, index: int) -> State:
        return {"frames": self._frames.of(index)}

    def _load(self, index: int, snapshot: State) -> None:
        self._frames.set(index, snapshot["frames"])

    def _observations(self, inner: Any) -> Any:
        return self._frames.observations()
