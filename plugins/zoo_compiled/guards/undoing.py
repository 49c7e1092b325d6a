"""Puts back what a recorded method has changed in Python's objects, and lists its writes."""

import sys
from typing import Any, NamedTuple

import numpy as np

from zoo_compiled.guards.kinds import name_of
from zoo_compiled.guards.patches import restore
from zoo_compiled.guards.table import ABSENT, ATTRIBUTE, Watched
from zoo_compiled.guards.walking import Walk


class Write(NamedTuple):
    variables: Watched
    key: Any
    value: Any


def undo(walk: Walk) -> tuple[list[Write], list[str]]:
    """Return the writes to dicts, which a replay can repeat, and the names of other changes."""
    for (variables, key), substitute in walk.put_in.items():
        if dict.get(variables.held, key) is substitute:
            variables.assign(key, variables.before.get(key, ABSENT))
    writes, others = [], []
    for watched in walk.old.values():
        held, before = watched.held, watched.before
        if isinstance(held, dict):
            if watched not in walk.of_libraries and held is not sys.modules:
                for key in _changed_keys(held, before):
                    writes.append(Write(watched, key, dict.get(held, key, ABSENT)))
                    watched.assign(key, before.get(key, ABSENT))
        elif before is not None and not is_same(held, before):
            others.append(name_of(held))
            _refill(held, before)
    for guard in walk.guards:
        if guard.reader is ATTRIBUTE and guard.read() is not guard.expected:
            others.append("a closure's variable" if guard.key == "cell_contents" else guard.key)
            restore(guard.watched.held, guard.key, guard.expected)
    return writes, others


def _changed_keys(now: dict[Any, Any], before: dict[Any, Any]) -> list[Any]:
    changed = [key for key, value in dict.items(now) if before.get(key, ABSENT) is not value]
    changed += (key for key in before if key not in now)
    return [key for key in changed if not (isinstance(key, str) and key.startswith("__"))]


def is_same(held: Any, before: Any) -> bool:
    if isinstance(held, np.ndarray):
        return bool(held.shape == before.shape and held.tobytes() == before.tobytes())
    if isinstance(held, set | frozenset):
        return bool(held == before)
    return len(held) == len(before) and all(a is b for a, b in zip(held, before, strict=True))


def _refill(held: Any, before: Any) -> None:
    if isinstance(held, np.ndarray):
        held[...] = before
        return
    held.clear()
    if isinstance(held, set):
        held.update(before)
    else:
        held.extend(before)
