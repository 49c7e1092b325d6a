"""Calls the function that a user gave to `zoo.train` with each row of the log."""

import inspect
import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from zoo.errors import ZooError

Row = dict[str, Any]
Callback = Callable[..., object]  # it takes a row, or a row and a `LiveRun`


def require_callable(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise ZooError(
            f"`callback` has to be a function that takes a row, and is a {type(callback).__name__}."
        )
    if callback is not None and not (_takes(callback, 1) or _takes(callback, 2)):
        raise ZooError("`callback` has to take a row, or a row and the run.")


def takes_run(callback: Callback | None) -> bool:
    """Return True if the callback needs a second argument, or if that is `run=None`."""
    if callback is None or not _takes(callback, 2):
        return False
    second = list(inspect.signature(callback).parameters.values())[1:2]
    return not _takes(callback, 1) or [(p.name, p.default) for p in second] == [("run", None)]


def _takes(callback: Callback, count: int) -> bool:
    try:
        inspect.signature(callback).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # it is written in C
        return count == 1
    return True


def call_back(callback: Callback, row: Row, *run: object) -> tuple[Row, bool]:
    """Return the row with any metrics that the callback added, and whether the run goes on."""
    shown = deepcopy(row)
    answer = callback(shown, *run)
    added = {
        name: _checked(name, value)
        for name, value in shown.get("metrics", {}).items()
        if name not in row["metrics"]
    }
    return row | {"metrics": row["metrics"] | added}, answer is None or bool(answer)


def _checked(name: object, value: Any) -> float:
    try:
        if isinstance(name, str) and name and math.isfinite(value):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ZooError(
        f"The callback added the metric {name!r} as {value!r}. It needs a name and a finite number."
    )
