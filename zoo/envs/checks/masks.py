"""Finds an env's action masks in any of the three usual places, and checks them."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from zoo.envs.checks.contract import BrokenEnv, Env
from zoo.errors import ZooError
from zoo.protocols.masks import (
    ACTION_MASK,
    MASKED,
    as_masks,
    flattened,
    has_legal_action,
    in_observation,
    legalized,
    option_counts,
)
from zoo.spaces import has_parts

Info = dict[str, Any]
FIX = "Fix that, or turn masks off with --set env.action_masks=false."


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


def shows_masks(env: Any) -> bool:
    """Return True if the env or the batch has masks that can be seen without a reset."""
    observations, actions = _spaces(env)
    is_offered = in_observation(observations) or mask_method(env) is not None
    return is_offered and bool(option_counts(actions))


def has_masks(env: Any) -> bool:
    """Like `shows_masks`, but it may reset the env to look in its info."""
    if shows_masks(env) or not option_counts(_spaces(env)[1]):
        return shows_masks(env)
    try:
        return ACTION_MASK in env.reset(seed=0)[1]
    except ZooError:
        raise
    except Exception:  # the first real reset reports that
        return False


def _spaces(env: Any) -> tuple[Space[Any], Space[Any]]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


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


def refuse_missing_mask(name: str) -> None:
    raise BrokenEnv(
        f"{name} gave no action mask. Every reset and step has to, by the method action_masks(), "
        f"or as '{ACTION_MASK}' in the info or in the observation. {FIX}"
    )


class MaskReader:
    """Reads masks from a method, a Dict observation or an info, in that order of precedence."""

    def __init__(self, name: str, actions: Space[Any], method: Callable[[], Any] | None) -> None:
        self._name, self._method, self._counts = name, method, option_counts(actions)
        self.size, self._parts = sum(self._counts), actions if has_parts(actions) else None
        if not self._counts:
            raise BrokenEnv(f"Masks need discrete actions, and {name} has {actions}.")

    def find(self, observation: Any, info: Mapping[str, Any], player: object = None) -> Any:
        """Return the mask as the env gives it, or None."""
        if self._method:
            value = self._method()
            is_by_player = isinstance(value, Mapping) and (self._parts is None or player in value)
            return value.get(player) if is_by_player else value
        if isinstance(observation, Mapping) and ACTION_MASK in observation:
            return observation[ACTION_MASK]
        return info.get(ACTION_MASK)

    def check(self, value: Any, rows: int = 1, idle: Any = None) -> NDArray[np.int8]:
        """Return the masks as (rows, size). Someone has to act in each row that is not `idle`."""
        if value is None:
            refuse_missing_mask(self._name)
        try:
            value = value if self._parts is None else flattened(self._parts, value, rows)
            masks = as_masks(value, self._counts, rows)
        except ValueError as error:
            raise BrokenEnv(f"The action mask of {self._name} {error}. {FIX}") from error
        if idle is not None:
            masks[idle] = True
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
