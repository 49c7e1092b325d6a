"""Calls the function that a user gave to `zoo.train` with each row of the log."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from zoo.errors import ZooError

Row = dict[str, Any]
Callback = Callable[[Row], object]


def require_callable(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise ZooError(
            f"`callback` has to be a function that takes a row, and is a {type(callback).__name__}."
        )


def call_back(callback: Callback, row: Row) -> tuple[Row, bool]:
    """Return the row with any metrics that the callback added, and whether the run goes on."""
    shown = deepcopy(row)
    answer = callback(shown)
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
