"""The wrappers of env.wrappers: finds them by name, applies them, and keeps the env's return."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import gymnasium
import numpy as np

from zoo.envs.checks.boundary import Checked, SeeThrough, Step, prepared
from zoo.envs.checks.contract import BrokenEnv, Env
from zoo.envs.checks.layers import layers
from zoo.envs.checks.masks import MaskReader, mask_method
from zoo.envs.wrappers.attributes import can_save, load_attributes, saved_attributes
from zoo.errors import ZooError, one_line
from zoo.plugins import imports
from zoo.plugins.registry import registry
from zoo.protocols.capabilities import RAW_RETURN, UNWRAPPED_RETURN
from zoo.protocols.masks import ACTION_MASK, is_legal, option_counts
from zoo.settings.env import wrapper_entries
from zoo.settings.model import argument_defaults
from zoo.settings.nested import copied, refuse_typos
from zoo.state import State

UNKNOWN_ARGUMENTS = "unknown_arguments"  # true for a dataset's wrapper that did not record its own
MASKS_DO_NOT_FIT = (
    "do not fit the actions that pass through env.wrappers. Drop the wrapper that changes or "
    "repeats actions, give it an action_masks() of its own, or add --set env.action_masks=false."
)


@dataclass(frozen=True)
class WrapperSpec:
    name: str
    target: Callable[..., Any]
    arguments: Mapping[str, Any]

    def recorded(self) -> str | dict[str, Any]:
        """Return the wrapper as an item of env.wrappers."""
        return {"name": self.name, **self.arguments} if self.arguments else self.name

    def is_a(self, kind: Any) -> bool:
        return isinstance(self.target, type) and issubclass(self.target, kind)

    def refuse_typos(self) -> None:
        refuse_typos(self.arguments, argument_defaults(self.target), f"{self.name}.")

    def apply(self, env: Any, env_name: str) -> Any:
        arguments = copied(dict(self.arguments))
        if self.target.__module__.startswith("gymnasium."):  # it insists on tuples for shapes
            arguments = {k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()}
        try:
            return self.target(env, **arguments)
        except ZooError:
            raise
        except Exception as error:
            if isinstance(error, TypeError):
                self.refuse_typos()
            raise ZooError(
                f"The wrapper {self.name} cannot wrap {env_name} ({one_line(error)}). Check "
                'env.wrappers. Arguments go in a table, as in {name="ClipReward", max_reward=1}.'
            ) from error


def resolve_wrappers(value: object, named: Mapping[str, imports.Code | None]) -> list[WrapperSpec]:
    """Return the wrappers in env.wrappers. `named` has the modules that the user has named."""
    specs = []
    for entry in wrapper_entries(value):
        arguments = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
        if not isinstance(target := arguments.pop("name", None), str | type):
            raise ZooError(
                f"env.wrappers cannot hold {entry!r}. Each item is a name, a class, or a table "
                'such as {name="ClipReward", max_reward=1}.'
            )
        name, found = _find(target, named)
        if arguments.pop(UNKNOWN_ARGUMENTS, False) and len(inspect.signature(found).parameters) > 1:
            raise ZooError(
                f"The data was logged under the wrapper {name}, and does not record its arguments. "
                "Give the wrappers with --set env.wrappers=..., or none with 'env.wrappers=[]'."
            )
        specs.append(WrapperSpec(name, found, arguments))
    return specs


def _find(
    target: str | type, named: Mapping[str, imports.Code | None]
) -> tuple[str, Callable[..., Any]]:
    if isinstance(target, type):
        entry = registry().entry_of("wrapper", target)
        return (entry.name if entry else imports.name_of(target)), target
    if ":" not in target:
        entry = registry().get("wrapper", target)
        return entry.name, entry.load()
    imports.require_named("wrapper", target, named)
    if not callable(found := named.get(target) or imports.attribute(target)):
        module, _, name = target.rpartition(":")
        raise ZooError(f"{module} has no wrapper called '{name}'.")
    if target not in named and not _is_wrapper_class(found):  # calling it could do anything
        raise imports.refusal("wrapper", target, target)
    return target, found


def _is_wrapper_class(found: object) -> bool:
    if not isinstance(found, type):
        return False
    is_for_games = any(base.__module__.startswith("pettingzoo.") for base in found.__mro__)
    return issubclass(found, gymnasium.Wrapper) or is_for_games


class Innermost(SeeThrough):
    """Lies beneath the user's wrappers, and sums the env's own rewards.

    With a `reader` it also shows them the env's masks in the info, and stops an illegal action.
    """

    def __init__(self, name: str, env: Env, reader: MaskReader | None) -> None:
        super().__init__(env)
        self.total, self._name = 0.0, name
        self._find_mask = reader.find if reader else None
        self._check_mask = reader.check if reader else None
        self._mask: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._read_mask(observation, info)
        return observation, info

    def step(self, action: Any) -> Any:
        mask = self._mask
        if mask is not None and not is_legal(self.action_space, action, mask):
            raise BrokenEnv(f"The masks of {self._name} {MASKS_DO_NOT_FIT}")
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        self.total += float(reward)
        if not (terminated or truncated):
            self._read_mask(observation, info)
        return result

    def _read_mask(self, observation: Any, info: dict[str, Any]) -> None:
        found = self._find_mask and self._find_mask(observation, info)
        if found is not None and self._check_mask:
            self._mask = self._check_mask(found).astype(bool)
            info[ACTION_MASK] = self._mask[0].astype(np.int8)


class Wrapped(Checked):
    """A checked env inside the user's wrappers, whose results are checked in turn.

    An episode's last info has the env's own return. A snapshot also holds the wrappers' attributes.
    """

    def __init__(self, name: str, env: Env, specs: Sequence[WrapperSpec], masks: bool) -> None:
        """With `masks`, the env may have some."""
        has_choices = masks and option_counts(env.action_space)
        reader = MaskReader(name, env.action_space, mask_method(env)) if has_choices else None
        self._inner: Any = env
        env = self._innermost = Innermost(name, env, reader)
        for spec in specs:
            if not isinstance(env := spec.apply(env, name), gymnasium.Wrapper):
                raise ZooError(f"The wrapper {spec.name} has to return a gymnasium.Wrapper.")
        self._chain = list(takewhile(lambda layer: layer is not self._inner, layers(env)))
        self._observation: Any = None
        self._wrapped_total = 0.0
        super().__init__(f"{name} with its env.wrappers", prepared(name, env))

    def is_plain(self) -> bool:
        return False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._observation, info = super().reset(seed=seed, options=options)
        self._innermost.total = self._wrapped_total = 0.0
        return self._observation, info

    def check(self, result: Any) -> Step:
        self._observation, reward, terminated, truncated, info = result = super().check(result)
        self._wrapped_total += reward
        if (total := self._innermost.total) != self._wrapped_total:
            self._wrapped_total = math.nan  # so that it is given in all later steps too
            info.setdefault(UNWRAPPED_RETURN, total)
        if terminated or truncated:
            info.setdefault(RAW_RETURN, total)
        return result  # type: ignore[no-any-return]

    def _has_snapshots(self) -> bool:
        return bool(self._inner.snapshot) and all(map(can_save, self._chain))

    def _save(self, env: Any) -> State:
        return {
            "env": self._inner.snapshot(),
            "wrappers": [saved_attributes(wrapper) for wrapper in self._chain],
            "observation": self._convert(self._observation),
        }

    def _load(self, env: Any, snapshot: Any) -> Any:
        self._inner.restore(snapshot["env"])
        for wrapper, attributes in zip(self._chain, snapshot["wrappers"], strict=True):
            load_attributes(wrapper, attributes)
        self._observation, self._wrapped_total = snapshot["observation"], math.nan
        return self._observation
