"""The boundary around an env. Behind it, all of zoo can rely on Gymnasium's contract."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy import ndarray  # `np.ndarray` takes a slow lookup, in every step

from zoo.envs.contract import (
    LARGEST,
    OLD_STEP,
    BrokenEnv,
    ContractError,
    Reset,
    as_flag,
    as_info,
    as_reward,
    converter,
    takes,
    unpack_step,
)
from zoo.envs.layers import StepLimited
from zoo.envs.masking import refuse_unused_mask
from zoo.envs.snapshots import Env
from zoo.errors import ZooError
from zoo.protocols.capabilities import (
    LIFE_LOST,
    RAW_RETURN,
    VectorSnapshots,
    metric_names,
)

# What `gymnasium.make` adds. These change no value, but fail on an env that breaks the contract.
TRANSPARENT = wrappers.TimeLimit, wrappers.OrderEnforcing


def checked(name: str, env: Env, refuses_masks: bool = False) -> Env:
    """Put the boundary around `env`, beneath the wrappers that `gymnasium.make` added."""
    if type(env) is wrappers.PassiveEnvChecker:  # the boundary takes its place
        return checked(name, env.env, refuses_masks)
    if isinstance(env, gymnasium.Wrapper) and type(env) in TRANSPARENT:
        env.env = checked(name, env.env, refuses_masks)
        return env
    outer = env
    while isinstance(outer, gymnasium.Wrapper):
        refuse_normalizer(name, outer)
        inner = outer.env
        if not (takes(inner.reset, "seed") and takes(inner.reset, "options")):
            outer.env = WithResetArguments(inner)
        outer = inner
    if "gym_env" in vars(outer):
        _allow_seeding(vars(outer)["gym_env"])
    return Checked(name, env, refuses_masks)


def _allow_seeding(old_gym_env: Any) -> None:
    """shimmy calls `seed`, which an env lacks if it draws from the global generators or none."""
    if not hasattr(old_gym_env, "seed"):
        old_gym_env.seed = lambda seed=None: None


def refuse_normalizer(name: str, wrapper: Env) -> None:
    settings = {wrappers.NormalizeObservation: "observations", wrappers.NormalizeReward: "rewards"}
    for kind, what in settings.items():
        if isinstance(wrapper, kind) and getattr(wrapper, "update_running_mean", True):
            raise ZooError(
                f"{name} is wrapped in {kind.__name__}, whose statistics start anew in each env "
                f"and are in no weights, so its scores would be wrong. Drop that wrapper, and use "
                f"--set agent.normalize_{what}=true."
            )


class WithResetArguments(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lets a user's own wrapper pass `seed` and `options` to an env that lacks them."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._reset = Reset(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._reset(seed, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)


def _require_metric_names(name: str, metadata: Mapping[str, Any]) -> None:
    declared = metadata.get("episode_metrics", ())
    if isinstance(declared, str):
        raise ZooError(f"episode_metrics of {name} has to be a list, such as ['{declared}'].")
    if taken := [metric for metric in declared if metric in ("return", "steps")]:
        raise ZooError(f"zoo reports '{taken[0]}' itself. Rename that episode metric of {name}.")


def has_snapshots(env: Any) -> bool:
    """Check the signatures too, as methods of these names may do something else, such as save."""
    try:
        inspect.signature(env.snapshot).bind()
        inspect.signature(env.restore).bind(None)
    except (AttributeError, TypeError):
        return False
    return True


class Checked(StepLimited, gymnasium.Wrapper[Any, Any, Any, Any]):
    """Copies and converts what an env returns, and names the cause where it cannot.

    The env's own attributes and its spec show through.
    """

    def __init__(self, name: str, env: Env, refuses_masks: bool = False) -> None:
        super().__init__(env)
        _require_metric_names(name, env.metadata)
        self._name, self._steps, self._refuses_masks = name, 0, refuses_masks
        self._reset, self._convert = Reset(env), converter(env.observation_space)
        self._reported = RAW_RETURN, *metric_names(env.metadata)[2:]
        self.snapshot: Any = None
        self.restore: Any = None
        if has_snapshots(env):
            self.snapshot, self.restore = env.snapshot, self._restore  # type: ignore[attr-defined]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        if seed is not None:
            self._seed(seed)
        try:
            observation, info = self._reset(seed, options)
            return self._convert(observation), self._info(info) if info else {}
        except ContractError as error:
            raise broken(self._name, "reset", error) from error

    def _seed(self, seed: int) -> None:
        """Seed the generators that Gymnasium gives an env, which many envs forget to."""
        env: Any = self.unwrapped
        if isinstance(env.np_random, np.random.Generator):
            gymnasium.Env.reset(env, seed=seed)
        elif isinstance(env.np_random, np.random.RandomState):
            env.np_random.seed(seed % 2**32)
        self.observation_space.seed(seed + 2**32)
        self.action_space.seed(seed + 2**33)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        # This runs for every step of every env, so values that are right take no further call.
        self._steps += 1
        try:
            result = self.env.step(action.copy() if type(action) is ndarray else action)
            if type(result) is not tuple or len(result) != 5:
                result = unpack_step(result)
            observation, reward, terminated, truncated, info = result
            if type(reward) is not float or not abs(reward) <= LARGEST:
                reward = as_reward(reward)
            if type(terminated) is not bool or type(truncated) is not bool:
                terminated = as_flag(terminated, "terminated")
                truncated = as_flag(truncated, "truncated")
            if self._steps == self.step_limit:
                truncated = True
            info = {} if type(info) is dict and not info else self._info(info)
            return self._convert(observation), reward, terminated, truncated, info
        except ContractError as error:
            raise broken(self._name, f"step {self._steps:,} of an episode", error) from error
        except Exception as error:
            if "(expected 5, got 4)" in str(error):  # the env's own wrapper met the old API
                raise broken(self._name, "a wrapper", ContractError(OLD_STEP)) from error
            error.add_note(f"{self._name} raised that in step {self._steps:,} of an episode.")
            raise

    def _info(self, value: Any) -> dict[str, Any]:
        info = as_info(value)
        if self._refuses_masks:
            refuse_unused_mask(self._name, info)
        info.pop("final_obs", None)  # vector envs keep these two keys for themselves
        info.pop("final_info", None)
        for name in self._reported:
            if isinstance(info.get(name), np.ndarray):  # a reset may clear it before it is read
                info[name] = info[name].copy()
        if LIFE_LOST in info:
            info[LIFE_LOST] = as_flag(info[LIFE_LOST], LIFE_LOST)
        return info

    def _restore(self, snapshot: Any) -> Any:
        env: Any = self.env
        try:
            return self._convert(env.restore(snapshot))
        except ContractError as error:
            raise broken(self._name, "restore", error) from error

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        return self.env.spec

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        return self.env.set_wrapper_attr(name, value, force=force)


class CheckedVector(VectorWrapper):
    """The same boundary around a plugin's batched env."""

    def __init__(self, name: str, env: VectorEnv) -> None:
        super().__init__(env)
        _require_metric_names(name, env.metadata)
        self._name, self._steps = name, 0
        self._reset, self._convert = Reset(env), converter(env.observation_space)
        self._convert_final = converter(env.single_observation_space, "the final observation")
        each = (env.num_envs,)
        self._convert_rewards = converter(spaces.Box(-np.inf, np.inf, each, np.float64), "a reward")
        self._convert_flags = converter(spaces.MultiBinary(each), "terminated or truncated")
        if isinstance(env, VectorSnapshots):
            self.snapshot, self.restore = env.snapshot, self._restore

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        try:
            observations, info = self._reset(seed, options)
            return self._convert(observations), info
        except ContractError as error:
            raise broken(self._name, "the reset of its batched form", error) from error

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._steps += 1
        try:
            result = self.env.step(actions.copy() if isinstance(actions, np.ndarray) else actions)
            observations, rewards, *flags, info = unpack_step(result)
            terminated, truncated = (self._convert_flags(each).astype(bool) for each in flags)
            info = as_info(info)
            if (ended := terminated | truncated).any():
                info["final_obs"] = self._final_observations(info, ended)
            rewards = self._convert_rewards(rewards)
            return self._convert(observations), rewards, terminated, truncated, info
        except ContractError as error:
            raise broken(self._name, f"step {self._steps:,} of its batched form", error) from error

    def _final_observations(self, info: Mapping[str, Any], ended: Any) -> Any:
        if "final_obs" not in info:
            raise ContractError("an episode ended, and info['final_obs'] is missing")
        final = np.empty(self.num_envs, object)
        for index in np.flatnonzero(ended):
            final[index] = self._convert_final(info["final_obs"][index])
        return final

    def _restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        env: Any = self.env
        return self._convert(env.restore(snapshots, indices))


def broken(name: str, where: str, cause: ContractError) -> BrokenEnv:
    return BrokenEnv(f"{name} broke Gymnasium's contract in {where}: {cause}.")
