"""The boundary around a user's or a plugin's vector env."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space

from zoo.envs.checks.boundary import has_snapshots, refuse_normalizer, require_metric_names
from zoo.envs.checks.contract import (
    ContractError,
    Reset,
    as_info,
    converter,
    explained,
    unpack_step,
)
from zoo.envs.checks.layers import layers
from zoo.errors import ZooError
from zoo.spaces import map_arrays, select

Info = dict[str, Any]
MODE = "autoreset_mode"


class CheckedVector(VectorWrapper):
    """It gives numpy's arrays. An env that returns another library's gets its actions as those."""

    env: Any

    def __init__(self, name: str, env: Any) -> None:
        super().__init__(env)
        require_metric_names(name, env.metadata)
        for layer in layers(env):
            refuse_normalizer(name, layer)
        for needed in "num_envs", "single_observation_space", "single_action_space":
            if not hasattr(env, needed):
                raise ZooError(f"The vector env '{name}' has to set self.{needed}.")
        try:
            mode = AutoresetMode(env.metadata.get(MODE, AutoresetMode.NEXT_STEP))
        except ValueError as error:
            raise ZooError(f"metadata['{MODE}'] of {name} has to be an AutoresetMode.") from error
        self.metadata, self._name, self._steps = {**env.metadata, MODE: mode}, name, 0
        self.observation_space = batch_space(env.single_observation_space, env.num_envs)
        self.action_space = batch_space(env.single_action_space, env.num_envs)
        self._reset, self._convert = Reset(env), converter(self.observation_space)
        self._convert_final = converter(env.single_observation_space, "the final observation")
        rewards = spaces.Box(-np.inf, np.inf, (env.num_envs,), np.float64)
        self._convert_rewards = converter(rewards, "the reward")
        self._convert_flags = converter(spaces.MultiBinary(env.num_envs), "an ending's flag")
        self._for_env: Callable[[Any], Any] = np.array
        if has_snapshots(env):
            self.snapshot, self.restore = env.snapshot, self._restore

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        if options and "reset_mask" in options:
            options = {**options, "reset_mask": self._for_env(options["reset_mask"])}
        else:
            self._steps = 0
        try:
            observations, info = self._reset(seed, options)
            self._for_env = _array_maker(observations)
            return self._convert(_in_numpy(observations)), _in_numpy(info)
        except ContractError as error:
            raise explained(self._name, "the reset of its batch", error) from error

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        self._steps += 1
        try:
            result = unpack_step(self.env.step(map_arrays(self._for_env, actions)))
            if self._for_env is not np.array:
                result = _in_numpy(result)
            observations, rewards, *flags, info = result
            terminated, truncated = map(self._flags, flags)
            info, ended = as_info(info), terminated | truncated
            if self.metadata[MODE] is AutoresetMode.SAME_STEP and ended.any():
                info["final_obs"] = self._final_observations(info, ended)
            rewards = self._convert_rewards(rewards)
            return self._convert(observations), rewards, terminated, truncated, info
        except Exception as error:
            raise explained(self._name, f"step {self._steps:,} of its batch", error)  # noqa: B904

    def _flags(self, values: Any) -> Any:
        is_right = getattr(values, "dtype", None) == np.bool_ and values.shape == (self.num_envs,)
        return values.copy() if is_right else self._convert_flags(values).astype(bool)

    def _final_observations(self, info: Info, ended: Any) -> Any:
        if "final_obs" not in info:
            raise ContractError("an episode ended, and info['final_obs'] is missing")
        final = np.empty(self.num_envs, object)
        for index in np.flatnonzero(ended).tolist():
            final[index] = self._convert_final(_in_numpy(select(info["final_obs"], index)))
        return final

    def _restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        return self._convert(_in_numpy(self.env.restore(snapshots, indices)))


def _in_numpy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _in_numpy(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_in_numpy, value))
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return value.numpy(force=True)
    return np.asarray(value) if hasattr(value, "__dlpack__") else value


def _array_maker(observations: Any) -> Callable[[Any], Any]:
    """Return a function that copies numpy's array into the library and device of these."""
    while isinstance(observations, Mapping | tuple) and observations:
        parts = observations.values() if isinstance(observations, Mapping) else observations
        observations = next(iter(parts))
    if (torch := sys.modules.get("torch")) and isinstance(observations, torch.Tensor):
        return partial(torch.tensor, device=observations.device)
    if isinstance(observations, np.ndarray) or not hasattr(observations, "__array_namespace__"):
        return np.array
    return partial(observations.__array_namespace__().asarray, copy=True)
