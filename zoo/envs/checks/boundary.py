"""The boundary around a single env. Behind it, all of zoo can rely on Gymnasium's contract."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from zoo.envs.checks.contract import (
    LARGEST,
    ContractError,
    Env,
    Reset,
    as_flag,
    as_info,
    as_reward,
    converter,
    explained,
    takes,
    unpack_step,
)
from zoo.envs.checks.masks import MaskReader, mask_method, refuse_unused_mask
from zoo.errors import ZooError
from zoo.protocols.capabilities import LIFE_LOST, RAW_RETURN, metric_names
from zoo.protocols.masks import ACTION_MASK, MASKED

Info = dict[str, Any]
Step = tuple[Any, float, bool, bool, Info]
# Any other wrapper may hold state that the snapshots of the env beneath it would miss.
KNOWN_WRAPPERS = wrappers.TimeLimit, wrappers.OrderEnforcing
NORMALIZERS = {"NormalizeObservation": "observations", "NormalizeReward": "rewards"}


def refuse_normalizer(name: str, wrapper: object) -> None:
    for kind in type(wrapper).__mro__:
        what = kind.__module__.startswith("gymnasium.") and NORMALIZERS.get(kind.__name__)
        if what and getattr(wrapper, "update_running_mean", True):
            raise ZooError(
                f"{name} is wrapped in {kind.__name__}, whose statistics start anew in each env "
                f"and are in no weights, so its scores would be wrong. Drop that wrapper, and use "
                f"--set agent.normalize_{what}=true."
            )


def require_metric_names(name: str, metadata: Mapping[str, Any]) -> None:
    declared = metadata.get("episode_metrics", ())
    if isinstance(declared, str):
        raise ZooError(f"episode_metrics of {name} has to be a list, such as ['{declared}'].")
    if taken := [metric for metric in declared if metric in ("return", "steps")]:
        raise ZooError(f"zoo reports '{taken[0]}' itself. Rename that episode metric of {name}.")


def has_snapshots(env: Any) -> bool:
    """Check the signatures too, as methods of these names may do something else, such as save."""
    while type(env) in KNOWN_WRAPPERS:
        env = env.env
    try:
        inspect.signature(env.snapshot).bind()
        inspect.signature(env.restore).bind(None)
    except (AttributeError, TypeError):
        return False
    return True


class SeeThrough(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper that shows the attributes and the spec of the env beneath it."""

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        return self.env.spec

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        return self.env.set_wrapper_attr(name, value, force=force)


class WithResetArguments(SeeThrough):
    """Lets a wrapper pass `seed` and `options` to an env that lacks them."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._reset = Reset(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        return self._reset(seed, options)


def prepared(name: str, env: Env) -> Env:
    """Return the env without Gymnasium's own checker, and with a `reset` that its wrappers fit."""
    if type(env) is wrappers.PassiveEnvChecker:
        return prepared(name, env.env)
    if isinstance(env, gymnasium.Wrapper):
        refuse_normalizer(name, env)
        env.env = inner = prepared(name, env.env)
        if not (takes(inner.reset, "seed") and takes(inner.reset, "options")):
            env.env = WithResetArguments(inner)
    elif "gym_env" in vars(env) and not hasattr(old := vars(env)["gym_env"], "seed"):
        old.seed = lambda seed=None: None  # shimmy calls it, and an old env may need none
    return env


class Checked(SeeThrough):
    """Copies and converts what an env returns, and names the cause where it cannot.

    A batch steps `env` itself, and passes to `check` only the results that `is_plain` leaves it.
    """

    def __init__(self, name: str, env: Env, refuses_masks: bool = False) -> None:
        """With `refuses_masks`, its first reset showed no mask, so one in a step is an error."""
        super().__init__(env)
        require_metric_names(name, env.metadata)
        self._name, self._steps, self._refuses_masks = name, 0, refuses_masks
        self._reset, self._convert = Reset(env), converter(env.observation_space)
        self._reported = RAW_RETURN, *metric_names(env.metadata)[2:]
        self._masks: MaskReader | None = None
        self.snapshot: Any = self._snapshot if self._has_snapshots() else None
        self.restore: Any = self._restore if self.snapshot else None

    def use_masks(self) -> None:
        """Put a checked mask into every info from now on, as flat int8."""
        self._masks = MaskReader(self._name, self.action_space, mask_method(self.env))
        self._mask = np.ones(self._masks.size, np.int8)
        self.metadata, self.action_masks = {**self.env.metadata, MASKED: True}, self._action_masks

    def _action_masks(self) -> NDArray[np.bool_]:
        return self._mask.astype(bool)

    def is_plain(self) -> bool:
        """Return True if a step whose values have the right types needs nothing from `check`."""
        return self._masks is None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        self._steps = 0
        if seed is not None:
            self._seed(seed)
        try:
            observation, info = self._reset(seed, options)
            observation, info = self._convert(observation), self.check_info(info)
        except ContractError as error:
            raise explained(self._name, "reset", error) from error
        if masks := self._masks:
            self._mask = info[ACTION_MASK] = masks.check(masks.find(observation, info))[0]
        return observation, info

    def _seed(self, seed: int) -> None:
        """Seed the generators that Gymnasium gives an env, which many envs forget to."""
        env: Any = self.unwrapped
        if isinstance(env.np_random, np.random.Generator):
            gymnasium.Env.reset(env, seed=seed)
        elif isinstance(env.np_random, np.random.RandomState):
            env.np_random.seed(seed % 2**32)
        self.observation_space.seed(seed + 2**32)
        self.action_space.seed(seed + 2**33)

    def step(self, action: Any) -> Step:
        self._steps += 1
        try:
            return self.check(self.env.step(action.copy() if hasattr(action, "flat") else action))
        except Exception as error:
            raise self.explained(error, self._steps)  # noqa: B904

    def explained(self, error: Exception, step: int) -> Exception:
        return explained(self._name, f"step {step:,} of an episode", error)

    def check(self, result: Any) -> Step:
        observation, reward, terminated, truncated, info = unpack_step(result)
        if type(reward) is not float or not abs(reward) <= LARGEST:
            reward = as_reward(reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = as_flag(terminated, "terminated")
            truncated = as_flag(truncated, "truncated")
        observation, info = self._convert(observation), self.check_info(info)
        if masks := self._masks:
            # After a termination, the env may have no state left from which to make a mask.
            found = info.get(ACTION_MASK) if terminated else masks.find(observation, info)
            has_ended = terminated or truncated
            self._mask = masks.last(found) if has_ended else masks.check(found)[0]
            info[ACTION_MASK] = self._mask
        return observation, reward, terminated, truncated, info

    def check_info(self, value: Any) -> Info:
        if not (info := as_info(value)):
            return info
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

    def _has_snapshots(self) -> bool:
        return has_snapshots(self.env)

    def _snapshot(self) -> Any:
        snapshot = self._save(self.env)
        return {"env": snapshot, "mask": self._mask.copy()} if self._masks else snapshot

    def _restore(self, snapshot: Any) -> Any:
        if self._masks:
            snapshot, self._mask = snapshot["env"], snapshot["mask"].copy()
        try:
            return self._convert(self._load(self.env, snapshot))
        except ContractError as error:
            raise explained(self._name, "restore", error) from error

    def _save(self, env: Any) -> Any:
        if type(env) is wrappers.TimeLimit:
            return {"env": self._save(env.env), "steps": env._elapsed_steps}
        return self._save(env.env) if type(env) in KNOWN_WRAPPERS else env.snapshot()

    def _load(self, env: Any, snapshot: Any) -> Any:
        if type(env) is wrappers.TimeLimit:
            snapshot, env._elapsed_steps = snapshot["env"], snapshot["steps"]
        is_known = type(env) in KNOWN_WRAPPERS
        return self._load(env.env, snapshot) if is_known else env.restore(snapshot)
