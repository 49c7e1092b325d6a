"""A Gymnasium vector env as an SB3 `VecEnv`, with no Python step for each env."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

import zoo

Info = dict[str, Any]


def make_vec_env(
    env: str | Callable[..., gymnasium.Env[Any, Any]],
    n_envs: int = 1,
    seed: int | None = None,
    **settings: Any,
) -> VecEnv:
    """Return `zoo.make_vec`'s env as an SB3 `VecEnv` that reports episodes as `Monitor` does.

    As from SB3's `make_atari_env`, `episode` holds the raw score of a whole game, and a lost life
    is a done that has no `episode`.
    """
    vec_env = VectorAsVecEnv(zoo.make_vec(env, n_envs, **settings))
    vec_env.seed(seed)
    return vec_env


class VectorAsVecEnv(VecEnv):
    """Adapts a Gymnasium vector env, which must use same-step autoreset as SB3 does."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, self._started = vector, perf_counter()
        self._returns, self._lengths = np.zeros(vector.num_envs), np.zeros(vector.num_envs, int)
        super().__init__(
            vector.num_envs, vector.single_observation_space, vector.single_action_space
        )
        self.metadata = {**vector.metadata, **self.metadata}

    def reset(self) -> Any:
        if any(options != self._options[0] for options in self._options):
            raise zoo.ZooError("These envs reset together, so give them all the same options.")
        seeds: Any = self._seeds
        observations, info = self.vector.reset(seed=seeds, options=self._options[0] or None)
        self.reset_infos = _split_info(info, [{} for _ in range(self.num_envs)])
        self._returns[:] = self._lengths[:] = 0
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.vector.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        ended, info = terminated | truncated, dict(info)
        last_observations, last_info = info.pop("final_obs", ()), info.pop("final_info", {})
        infos = _split_info(info, [{"TimeLimit.truncated": False} for _ in range(self.num_envs)])
        if indices := np.flatnonzero(ended).tolist():
            if "raw_return" in last_info:  # the score, where rewards are clipped or shaped
                has_score = ended & last_info.get("_raw_return", True)
                self._returns[has_score] = np.ravel(last_info["raw_return"])[has_score]
            # SB3 wants the ended episode's info in `infos`, and the new one's set aside.
            for index in indices:
                del infos[index]["TimeLimit.truncated"]
                self.reset_infos[index] = infos[index]
                infos[index] = {
                    "TimeLimit.truncated": not terminated[index],
                    "terminal_observation": last_observations[index],
                    "episode": {
                        "r": float(self._returns[index]),
                        "l": int(self._lengths[index]),
                        "t": perf_counter() - self._started,
                    },
                }
            _split_info({key: item for key, item in last_info.items() if key != "episode"}, infos)
            self._returns[ended] = self._lengths[ended] = 0
        if "life_lost" in info:
            lost = np.asarray(info["life_lost"], bool) & ~ended
            for index in np.flatnonzero(lost).tolist():
                infos[index]["terminal_observation"] = deepcopy(_row(observations, index))
            ended = ended | lost
        return observations, np.asarray(rewards, np.float32), ended, infos

    def close(self) -> None:
        self.vector.close()

    def get_images(self) -> Sequence[Any]:
        return self.vector.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        unwrapped: Any = self.vector.unwrapped
        if hasattr(unwrapped, "call") and attr_name != "render_mode":
            if not all(
                unwrapped.call("has_wrapper_attr", attr_name)
            ):  # an error would end a worker
                raise AttributeError(f"These envs have no attribute '{attr_name}'.")
            values = unwrapped.call("get_wrapper_attr", attr_name)
            return [values[index] for index in self._get_indices(indices)]
        value = getattr(unwrapped, f"single_{attr_name}", None) or getattr(unwrapped, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        unwrapped = self._all_envs(indices)
        if hasattr(unwrapped, "set_attr"):
            unwrapped.set_attr(attr_name, [value] * self.num_envs)
        elif hasattr(unwrapped, attr_name):
            setattr(unwrapped, attr_name, value)
        else:
            raise zoo.ZooError(
                f"This batched env has no attribute '{attr_name}'. Give settings to make_vec_env."
            )

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        unwrapped = self._all_envs(indices)
        if hasattr(unwrapped, "call"):
            return list(unwrapped.call(method_name, *args, **kwargs))
        return [getattr(unwrapped, method_name)(*args, **kwargs)] * self.num_envs

    def _all_envs(self, indices: VecEnvIndices) -> Any:
        if sorted(self._get_indices(indices)) != list(range(self.num_envs)):
            raise zoo.ZooError("These envs are called and changed together. Leave out `indices`.")
        return self.vector.unwrapped

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """Claim a `Monitor`, which `evaluate_policy` asks for and whose job this class does."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def _row(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row(part, index) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_row(part, index) for part in batch)
    return batch[index]


def _split_info(info: Mapping[str, Any], infos: list[Info]) -> list[Info]:
    """Copy Gymnasium's batched info into `infos`. Its "_key" tells which envs have "key"."""
    for key, values in info.items():
        if (mask := info.get(f"_{key}")) is None:
            continue
        if isinstance(values, Mapping):
            values = _split_info(values, [{} for _ in infos])
        elif values.ndim == 1:
            values = values.tolist()
        for index in np.flatnonzero(mask).tolist():
            infos[index][key] = values[index]
    return infos
