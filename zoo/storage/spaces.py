"""Converts Gymnasium spaces to and from plain data."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo.errors import ZooError
from zoo.spaces import is_table, tables_as_grids
from zoo.storage.archive import numeric_dtype

MAX_FLAT_SIZE = 2**24  # numbers in one flattened value, with discrete parts one-hot


def space_to_data(space: Space[Any]) -> dict[str, Any]:
    _require_small(data := _to_data(space))
    return data


def space_from_data(data: dict[str, Any]) -> Space[Any]:
    _require_small(data)
    return _from_data(data)


def _require_small(data: dict[str, Any]) -> None:
    if (size := _size(data)) > MAX_FLAT_SIZE:
        raise ZooError(
            f"A space here has {size:,.0f} numbers in each value, counting discrete ones as one-hot"
            f" vectors, and zoo takes at most {MAX_FLAT_SIZE:,}. Use a smaller one."
        )


def _size(data: dict[str, Any]) -> float:
    match data:
        case {"spaces": dict(parts)}:
            return sum(map(_size, parts.values()))
        case {"spaces": parts}:
            return sum(map(_size, parts))
        case {"low": low}:
            return float(np.size(low))
        case {"nvec": sizes}:
            return float(np.abs(sizes).sum(dtype=float))
    return float(np.abs(np.prod(data["n"], dtype=float)))


def _to_data(space: Space[Any]) -> dict[str, Any]:
    match space:
        case spaces.Box():
            box = {"type": "Box", "low": space.low, "high": space.high}
            return box | {"table": True} if is_table(space) else box
        case spaces.Discrete():
            n, start, dtype = int(space.n), int(space.start), np.dtype(space.dtype).name
            return {"type": "Discrete", "n": n, "start": start, "dtype": dtype}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [_to_data(part) for part in space.spaces]}
        case spaces.Dict():
            return {"type": "Dict", "spaces": {k: _to_data(v) for k, v in space.items()}}
    raise ZooError(
        f"zoo has no support for {type(space).__name__} spaces. Add a wrapper to env.wrappers that "
        "leaves only Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict."
    )


def _from_data(data: dict[str, Any]) -> Space[Any]:
    match data["type"]:
        case "Box":
            box = spaces.Box(data["low"], data["high"], data["low"].shape, data["low"].dtype)
            return box if data.get("table") else tables_as_grids(box)  # format 1 has no tables
        case "Discrete":
            dtype = numeric_dtype(data["dtype"]).type
            return spaces.Discrete(data["n"], start=data["start"], dtype=dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], data["nvec"].dtype, start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Tuple":
            return spaces.Tuple(_from_data(part) for part in data["spaces"])
        case "Dict":
            return spaces.Dict([(k, _from_data(v)) for k, v in data["spaces"].items()])
    raise ValueError(f"unknown space type {data['type']!r}")
