"""Finds envs by name, and tells which names and settings mean the same env."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium

from zoo.errors import ZooError
from zoo.plugins.registry import DISTRIBUTION, Entry, by_name, registry
from zoo.settings.env import env_settings_class


def find_env(name: str) -> Entry:
    """Return the entry for a name. A registered env comes first, as it has presets."""
    if entry := _registered_entry(name):
        return _as_it_is_now(entry)
    entry = registry().get("env", name, also=gymnasium.registry)
    if entry.name != name and name in gymnasium.registry and entry.plugin.package == DISTRIBUTION:
        raise ZooError(
            f"'{name}' may be zoo's env or the id in Gymnasium's registry. Write {entry.name} for "
            f"the first, or gymnasium:{name} for the second."
        )
    return _as_it_is_now(entry)


def _as_it_is_now(entry: Entry) -> Entry:
    """Leave out the vector form of a built-in env whose class has a method from somewhere else."""
    path = getattr(entry.target, "entry_point", entry.target)
    if not (entry.vector and entry.plugin.package == DISTRIBUTION and isinstance(path, str)):
        return entry
    module, _, name = path.partition(":")
    if (cls := _attribute(module, name)) is None:  # nobody has imported it
        return entry
    scope = vars(sys.modules[module])
    methods = (v for v in vars(cls).values() if callable(v) and not isinstance(v, type))
    is_patched = any(getattr(method, "__globals__", None) is not scope for method in methods)
    return replace(entry, vector=None) if is_patched else entry


def recorded_entry(name: str) -> Entry:
    """Return the entry for a name from a file, where a Gymnasium id overrides an alias."""
    entry = find_env(name)
    if entry.alias is not None and name in gymnasium.registry:
        return registry().get("env", f"gymnasium:{name}")
    return entry


def _registered_entry(gymnasium_id: str) -> Entry | None:
    """Return the registered env that a Gymnasium id such as zoo/Snake-v0 leads to, if any."""
    spec = gymnasium.registry.get(gymnasium_id)
    if spec is None or spec.max_episode_steps or spec.additional_wrappers:
        return None
    if spec.entry_point == "zoo:make" and set(spec.kwargs) == {"env"}:
        return registry().get("env", spec.kwargs["env"])
    if not spec.kwargs:
        for entry in registry().entries("env"):
            if entry.target == by_name(spec.entry_point):
                return entry
    return None


def same_env(first: str, second: str) -> bool:
    """Return True if both names lead to one env, as `ale_py:ALE/Pong-v5` and `ALE/Pong-v5` do."""
    return first == second or _identity(first) == _identity(second)


def gymnasium_id(name: str) -> str:
    """Return `name` without the module that registers it. A `module:Class` stays whole."""
    module, _, rest = name.rpartition(":")
    if _attribute(module, rest) is not None:
        return name
    for known in gymnasium.registry:
        if known.casefold() == rest.casefold():
            return known
    return rest if re.search(r"-v\d+$", rest) else name


def _attribute(module: str, name: str) -> object:
    return vars(sys.modules[module]).get(name) if sys.modules.get(module) else None


def _identity(name: str) -> object:
    module, _, rest = name.rpartition(":")
    if (target := _attribute(module, rest)) is not None:
        return target  # a package may export one class under several paths
    name = gymnasium_id(name)
    entry = _registered_entry(name)
    return (entry.name if entry else name).casefold()


def differing_settings(name: str, first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Return the keys on which two settings of the env `name` differ. Defaults may be left out."""
    if first == second:
        return []
    defaults = {}
    if ":" not in (name := gymnasium_id(name)):
        with suppress(ZooError):  # the env need not be installed
            fields = env_settings_class(recorded_entry(name).load())[0].model_fields
            defaults = {key: field.default for key, field in fields.items()}
    first_values, second_values = (_as_stored({**defaults, **each}) for each in (first, second))
    return [key for key in {**first, **second} if first_values.get(key) != second_values.get(key)]


def _as_stored(settings: Mapping[str, object]) -> dict[str, object]:
    """Turn tuples into lists, as storing the settings in a file does."""
    return {key: list(v) if isinstance(v, tuple) else v for key, v in settings.items()}
