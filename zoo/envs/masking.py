"""Finds an env's action masks in any of the three usual places, and checks them.

Behind these wrappers every info has "action_mask", as flat int8, and `metadata` says so.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from zoo.envs.contract import BrokenEnv
from zoo.protocols.capabilities import VectorSnapshots
from zoo.protocols.masks import (
    ACTION_MASK,
    MASKED,
    as_masks,
    has_legal_action,
    in_observation,
    legalized,
    option_counts,
)

Env = gymnasium.Env[Any, Any]
Info = dict[str, Any]


def mask_method(env: Any) -> Callable[[], Any] | None:
    """Return the env's method `action_masks`, through any wrappers. A property serves too."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper | VectorWrapper):
        layers.append(layers[-1].env)
    for layer in layers:
        own = inspect.getattr_static(layer, "action_masks", None)
        if isinstance(own, property):
            return partial(getattr, layer, "action_masks")
        if own is not None or layer is layers[-1]:  # PettingZoo's wrappers pass attributes on
            method = getattr(layer, "action_masks", None)
            return method if callable(method) else None
    return None


def shows_masks(env: Env) -> bool:
    """Return True if the env has masks that can be seen without a reset."""
    is_offered = in_observation(env.observation_space) or mask_method(env) is not None
    return is_offered and bool(option_counts(env.action_space))


def legal_action(env: Env, action: Any) -> Any:
    """Return `action`, or a legal one in its place."""
    if not (env.metadata.get(MASKED) and (method := mask_method(env))):
        return action
    return legalized(env.action_space, action, method())


def refuse_unused_mask(name: str, step_info: Info) -> None:
    """Call this with a step's info, of an env whose reset showed no mask."""
    if ACTION_MASK in step_info:
        raise BrokenEnv(
            f"{name} has '{ACTION_MASK}' in the info of step, and not in that of reset. Add it "
            "there, or turn masks off with --set env.action_masks=false."
        )


class MaskReader:
    """Reads masks from a method, a Dict observation or an info, in that order of precedence."""

    def __init__(self, name: str, actions: Space[Any], method: Callable[[], Any] | None) -> None:
        self._name, self._method, self._counts = name, method, option_counts(actions)
        self.size = sum(self._counts)
        if not self._counts:
            raise BrokenEnv(f"Masks need discrete actions, and {name} has {actions}.")

    def find(self, observation: Any, info: Mapping[str, Any], player: object = None) -> Any:
        """Return the mask as the env gives it, or None."""
        if self._method:
            value = self._method()
            return value.get(player) if isinstance(value, Mapping) else value
        if isinstance(observation, Mapping) and ACTION_MASK in observation:
            return observation[ACTION_MASK]
        return info.get(ACTION_MASK)

    def check(self, value: Any, rows: int = 1) -> NDArray[np.int8]:
        """Return the masks of states in which someone has to act, as (rows, size)."""
        fix = "Fix that, or turn masks off with --set env.action_masks=false."
        if value is None:
            raise BrokenEnv(
                f"{self._name} gave no action mask. Every reset and step has to, by the method "
                f"action_masks(), or as '{ACTION_MASK}' in the info or in the observation. {fix}"
            )
        try:
            masks = as_masks(value, self._counts, rows)
        except ValueError as error:
            raise BrokenEnv(f"The action mask of {self._name} {error}. {fix}") from error
        if not has_legal_action(masks, self._counts):
            raise BrokenEnv(
                f"{self._name} has no legal action in a state that has not ended its episode. End "
                "the episode there, or add an action that passes."
            )
        return masks.view(np.int8)

    def last(self, value: Any) -> NDArray[np.int8]:
        """Return the mask of an episode's last state, or all actions if it has no usable one."""
        try:
            return self.check(value)[0]  # type: ignore[no-any-return]
        except BrokenEnv:
            return np.ones(self.size, np.int8)


class WithMasks(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, name: str, env: Env) -> None:
        super().__init__(env)
        self.metadata = {**env.metadata, MASKED: True}
        self._reader = MaskReader(name, env.action_space, mask_method(env))
        self.mask = np.ones(self._reader.size, np.int8)

    def action_masks(self) -> NDArray[np.bool_]:
        return self.mask.astype(bool)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.mask = info[ACTION_MASK] = self._reader.check(self._reader.find(observation, info))[0]
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reader = self._reader
        if terminated:  # the env may have no state left from which to make a mask
            self.mask = reader.last(info.get(ACTION_MASK))
        elif truncated:
            self.mask = reader.last(reader.find(observation, info))
        else:
            self.mask = reader.check(reader.find(observation, info))[0]
        info[ACTION_MASK] = self.mask
        return observation, reward, terminated, truncated, info

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("env", "snapshot", "restore"):
            raise AttributeError(name)
        return getattr(self.env, name)


class BatchWithMasks(VectorWrapper):
    """The same around a plugin's batched env, which gives a mask for each of its envs."""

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
        masks = self._reader.check(self._reader.find(observations, info), self.num_envs)
        return {**info, ACTION_MASK: masks, f"_{ACTION_MASK}": np.ones(self.num_envs, bool)}
