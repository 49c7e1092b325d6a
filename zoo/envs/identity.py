"""Which names and settings mean the same env. Nothing that a name mentions is imported here."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium

from zoo.envs.recipe import Recipe, registered_entry
from zoo.errors import ZooError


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
    entry = registered_entry(name)
    return (entry.name if entry else name).casefold()


def differing_settings(name: str, first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Return the keys on which two settings of the env `name` differ. Defaults may be left out."""
    if first == second:
        return []
    defaults = {}
    with suppress(ZooError):  # the env need not be installed
        fields = Recipe(gymnasium_id(name), from_file=True).model().model_fields
        defaults = {key: field.default for key, field in fields.items()}
    ours, theirs = (_plain({**defaults, **each}) for each in (first, second))
    return [key for key in {**first, **second} if ours.get(key) != theirs.get(key)]


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Files turn tuples into lists."""
    return {key: list(v) if isinstance(v, tuple) else v for key, v in settings.items()}
