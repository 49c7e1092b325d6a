"""Settings that hold settings: a dict, a dataclass or a pydantic model. Each counts as a table."""

import dataclasses
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel

from zoo.errors import ZooError, one_line, suggest


class Changes(dict[str, Any]):
    """Keys to set in a table, as opposed to a value that replaces the table."""


def as_tree(values: Mapping[str, Any], prefix: str) -> Changes:
    """Turn {"a.b": 1} into {"a": {"b": 1}}. A table that is given as well takes the change."""
    tree, inner = Changes(), dict[str, dict[str, Any]]()
    for key, value in values.items():
        name, dot, rest = key.partition(".")
        if dot:
            inner.setdefault(name, {})[rest] = value
        else:
            tree[name] = value
    for name, each in inner.items():
        changes = as_tree(each, f"{prefix}{name}.")
        tree[name] = changed(tree[name], changes, f"{prefix}{name}.") if name in tree else changes
    return tree


def _items(value: object) -> dict[Any, Any] | None:
    """Return the items of a table, or None for any other value."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    return dict(value) if isinstance(value, Mapping | BaseModel) else None


def _takes_new_keys(table: object) -> bool:
    if isinstance(table, BaseModel):
        return table.model_config.get("extra") == "allow"
    return not dataclasses.is_dataclass(table)


def copied(value: Any) -> Any:
    """Copy plain dicts and lists at any depth, as code that takes one may pop from it."""
    if type(value) is dict:
        return {key: copied(each) for key, each in value.items()}
    return list(map(copied, value)) if type(value) is list else value


def changed(start: object, changes: Changes, prefix: str) -> dict[Any, Any]:
    """Return a copy of the table `start` as a dict, with the changes. None is an empty table."""
    if (table := {} if start is None else copied(_items(start))) is None:
        raise ZooError(f"{prefix}{next(iter(changes))} reaches into a value that is not a table.")
    keys = {str(key): key for key in table}
    for name, value in changes.items():
        key = keys.get(name, name)
        is_inner = isinstance(value, Changes)
        table[key] = changed(table.get(key), value, f"{prefix}{name}.") if is_inner else value
    return table


def refuse_typos(given: object, default: object, prefix: str, also: object = None) -> None:
    """Refuse a key, at any depth, that is nearly a key of the tables `default` or `also`.

    A key that is given beside the one that it resembles is taken to be new.
    """
    if not isinstance(given, Mapping):
        return
    known, others = ({str(k): v for k, v in (_items(t) or {}).items()} for t in (default, also))
    keys = [*known, *others]
    unused = {key.casefold(): key for key in keys if key not in map(str, given)}
    for key, value in given.items():
        if (name := str(key)) in keys:
            refuse_typos(value, known.get(name), f"{prefix}{name}.", others.get(name))
        elif not (_takes_new_keys(default) and _takes_new_keys(also)):
            advice = suggest(name, keys).replace("mean '", f"mean '{prefix}")
            raise ZooError(f"Unknown setting '{prefix}{name}'. {advice}")
        # One wrong letter in four is a typo, but frame_skip is not one for frame_stack.
        elif near := get_close_matches(name.casefold(), unused, 1, 0.75 if len(name) < 6 else 0.8):
            meant = prefix + unused[near[0]]
            raise ZooError(
                f"'{prefix}{name}' looks like a typo. Did you mean '{meant}'? If it is another "
                f"setting, give {meant} as well."
            )


def like_default(value: Any, default: Any, name: str) -> Any:
    """Turn each dict in `value` into the kind of table that stands at its place in `default`."""
    if not isinstance(value, dict) or (items := _items(default)) is None:
        return value
    keys = {str(key): key for key in items}  # files have only text as keys
    table: dict[Any, Any] = {keys.get(key, key): each for key, each in value.items()}
    table = {k: like_default(v, items.get(k), f"{name}.{k}") for k, v in table.items()}
    if isinstance(default, Mapping) or not (_takes_new_keys(default) or table.keys() <= set(items)):
        return table
    try:
        if isinstance(default, BaseModel):
            return type(default).model_validate(items | table)
        return dataclasses.replace(default, **table)
    except Exception as error:
        raise ZooError(f"{name} cannot be {value!r} ({one_line(error)}).") from error
