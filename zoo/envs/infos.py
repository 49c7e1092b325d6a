"""Merges the infos of many envs into Gymnasium's dict of arrays, without changing a value.

Gymnasium's own merge takes each array's type from the first env, so it rounds 0.9 down after a 0,
and fails on a None after a number.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Collected = dict[Any, dict[int, Any]]  # by key, and then by the index of the env

NUMERIC = int, float, np.number, np.bool_, np.ndarray
MAX_DEPTH = 8  # of nested dicts, since a dict may contain itself


def collect(collected: Collected, info: dict[Any, Any], index: int) -> Collected:
    for key, value in info.items():
        collected.setdefault(key, {})[index] = value
    return collected


def merge(collected: Collected, count: int, depth: int = 0) -> dict[str, Any]:
    """Return an array of `count` values for each key, and under "_key" which envs have one."""
    merged: dict[str, Any] = {}
    for key, values in collected.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in collected:
            continue  # that is the name of another key's mask
        if key == "final_obs":
            merged[key] = _objects(values, count)
        elif depth < MAX_DEPTH and all(isinstance(value, dict) for value in values.values()):
            inner: Collected = {}
            for index, value in values.items():
                collect(inner, value, index)
            merged[key] = merge(inner, count, depth + 1)
        else:
            merged[key] = _column(values, count)
        merged[f"_{key}"] = mask = np.zeros(count, bool)
        mask[list(values)] = True
    return merged


def row(merged: dict[str, Any], index: int) -> dict[str, Any]:
    """Return one env's info from a merged one."""
    return {
        key: row(column, index) if isinstance(column, dict) else column[index]
        for key, column in merged.items()
        if f"_{key}" in merged and merged[f"_{key}"][index]
    }


def _column(values: dict[int, Any], count: int) -> NDArray[Any]:
    shapes = {
        getattr(value, "shape", ()) if isinstance(value, NUMERIC) else None
        for value in values.values()
    }
    if len(shapes) > 1 or None in shapes:
        return _objects(values, count)
    rows = np.array(list(values.values()))
    if len(rows) == count and list(values) == sorted(values):
        return rows
    column = np.zeros((count, *rows.shape[1:]), rows.dtype)
    column[list(values)] = rows
    return column


def _objects(values: dict[int, Any], count: int) -> NDArray[Any]:
    column = np.full(count, None, object)
    for index, value in values.items():
        column[index] = value
    return column
