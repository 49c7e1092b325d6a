"""Saves a wrapper's attributes in a snapshot, so that one that counts or remembers resumes too."""

import logging
from collections import deque
from copy import deepcopy
from functools import cache
from pathlib import PurePath
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import Space

from zoo.state import State

# Gymnasium's own attributes of a wrapper, which do not change during an episode.
FIXED = {"env", "_metadata", "_cached_spec", "_saved_kwargs"}
CONSTANTS = Space, np.dtype, ModuleType, PurePath
CONTAINERS = dict, list, tuple, set, deque

log = logging.getLogger("zoo")


def can_save(wrapper: object) -> bool:
    return all(map(_is_storable, _variables(wrapper).values()))


def saved_attributes(wrapper: object) -> State:
    saved: State = {}
    for name, value in _variables(wrapper).items():
        if isinstance(value, np.random.Generator):
            saved[name] = value.bit_generator.state
        elif not _is_storable(value):  # it has appeared since the wrapper was built
            _warn(type(wrapper).__name__, name)
        elif isinstance(value, set | deque):
            saved[name] = deepcopy(list(value))
        else:
            saved[name] = deepcopy(dict(value) if isinstance(value, dict) else value)
    return saved


def load_attributes(wrapper: object, saved: State) -> None:
    """Restore attributes. Containers are refilled, so that a deque or a Counter stays one."""
    attributes = vars(wrapper)
    for name, value in deepcopy(saved).items():
        match current := attributes.get(name):
            case np.random.Generator():
                current.bit_generator.state = value
            case dict() | set() if isinstance(value, dict | list):
                current.clear()
                current.update(value)
            case deque() if isinstance(value, list):
                current.clear()
                current.extend(value)
            case _ if name not in FIXED:
                attributes[name] = value


def _variables(wrapper: object) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(wrapper).items()
        if name not in FIXED and not isinstance(value, CONSTANTS) and not _is_function(value)
    }


def _is_function(value: object) -> bool:
    return callable(value) and not hasattr(value, "state_dict")  # a network may be learning


def _is_storable(value: object) -> bool:
    if isinstance(value, CONTAINERS):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, np.random.Generator) or _is_plain(value)


def _is_plain(value: Any) -> bool:
    if type(value) in (dict, list, tuple):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or type(value) in (bool, int, float, str)


@cache
def _warn(wrapper: str, name: str) -> None:
    log.warning("No checkpoint can hold %s.%s, so a resumed run may differ.", wrapper, name)
