"""Merges the infos of many envs into Gymnasium's dict of arrays, without changing a value.

Gymnasium's own merge takes each array's type from the first env, so it rounds 0.9 down after a 0,
and fails on a None after a number.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Info = dict[str, Any]
Collected = dict[Any, dict[int, Any]]  # by key, and then by the index of the env
Packed = dict[Any, tuple[list[int], Any]]  # by key, the indices of the envs and their values

NUMERIC = int, float, np.number, np.bool_, np.ndarray
MAX_DEPTH = 8  # of nested dicts, since a dict may contain itself


def collect(collected: Collected, info: dict[Any, Any], index: int) -> Collected:
    for key, value in info.items():
        collected.setdefault(key, {})[index] = value
    return collected


def pack(collected: Collected, first: int) -> Packed:
    """Prepare the infos of the envs from `first` on for sending. numpy's scalars pickle slowly."""
    packed = {}
    for key, by_env in collected.items():
        values = list(by_env.values())
        is_uniform = isinstance(values[0], np.number) and len(set(map(type, values))) == 1
        packed[key] = [first + i for i in by_env], np.array(values) if is_uniform else values
    return packed


def join(shares: Sequence[Packed], count: int) -> dict[str, Any]:
    """Return what `merge` does, from the packed infos of all shares in order."""
    by_key: dict[Any, list[tuple[list[int], Any]]] = {}
    for packed in shares:
        for key, part in packed.items():
            by_key.setdefault(key, []).append(part)
    joined: Packed = {}
    for key, parts in by_key.items():
        indices, values = zip(*parts, strict=True)
        are_arrays = key != "final_obs" and all(type(each) is np.ndarray for each in values)
        column = np.concatenate(values) if are_arrays else [*chain(*values)]
        joined[key] = [*chain(*indices)], column
    return _merge(joined, count, 0)


def merge(collected: Collected, count: int, depth: int = 0) -> dict[str, Any]:
    """Return an array of `count` values for each key, and under "_key" which envs have one."""
    return _merge({key: ([*d], [*d.values()]) for key, d in collected.items()}, count, depth)


def _merge(packed: Packed, count: int, depth: int) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, (indices, values) in packed.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in packed:
            continue  # that is the name of another key's mask
        if key == "final_obs":
            merged[key] = _objects(indices, values, count)
        elif depth < MAX_DEPTH and all(isinstance(value, dict) for value in values):
            inner: Collected = {}
            for index, value in zip(indices, values, strict=True):
                collect(inner, value, index)
            merged[key] = merge(inner, count, depth + 1)
        else:
            merged[key] = _column(indices, values, count)
        merged[f"_{key}"] = mask = np.zeros(count, bool)
        mask[slice(None) if len(indices) == count else indices] = True
    return merged


def only_row(merged: dict[str, Any]) -> dict[str, Any]:
    """Return the env's info from that of a batch of one, whose keys need not have masks."""
    row = {}
    for key, column in merged.items():
        is_mask = str(key).startswith("_") and key[1:] in merged
        if not is_mask and np.all(merged.get(f"_{key}", True)):
            if isinstance(column, np.ndarray) and column.shape[:1] == (1,):
                row[key] = column[0]
            else:
                row[key] = only_row(column) if isinstance(column, dict) else column
    return row


def where(mask: NDArray[np.bool_], chosen: Info, other: Info) -> Info:
    """Return an info with the columns of `chosen` for the envs in `mask`, and else `other`."""
    merged: Info = {}
    for key in {**chosen, **other}:
        first, second = (other | chosen)[key], (chosen | other)[key]
        is_column = isinstance(first, np.ndarray) and first.shape[:1] == mask.shape
        if is_column and not str(key).startswith(("_", "final_")):
            merged[key] = np.where(mask.reshape(-1, *[1] * (first.ndim - 1)), first, second)
            given = (info.get(f"_{key}", key in info) for info in (chosen, other))
            merged[f"_{key}"] = np.where(mask, *given)
    return merged


def _column(indices: list[int], values: Any, count: int) -> NDArray[Any]:
    if type(values) is list:
        kinds = set(map(type, values))
        if not all(issubclass(kind, NUMERIC) for kind in kinds):
            return _objects(indices, values, count)
        has_arrays = any(issubclass(kind, np.ndarray) for kind in kinds)
        if has_arrays and len({getattr(value, "shape", ()) for value in values}) > 1:
            return _objects(indices, values, count)
    rows = np.asarray(values)
    if len(rows) == count and indices == sorted(indices):
        return rows
    column = np.zeros((count, *rows.shape[1:]), rows.dtype)
    column[indices] = rows
    return column


def _objects(indices: list[int], values: Any, count: int) -> NDArray[Any]:
    column = np.full(count, None, object)
    for index, value in zip(indices, values, strict=True):
        column[index] = value
    return column
