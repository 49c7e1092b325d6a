"""The result of a check, and the comparisons that several checks use."""

import json
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from zoo.errors import ZooError, one_line
from zoo.storage import archive


class Finding(TypedDict):
    check: str
    status: Literal["passed", "failed", "skipped"]
    message: str


class Fault(Exception):
    """A check failed. The message says what is wrong and how to fix it."""


class Skip(Exception):
    """A check does not apply. The message says why."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Fault(message)


def attempt(name: str, check: Callable[[], object]) -> Finding:
    """Run a check and return its finding. A string that it returns is a remark, not a failure."""
    try:
        remark = check()
    except Skip as reason:
        return {"check": name, "status": "skipped", "message": str(reason)}
    except (Fault, ZooError) as fault:
        return {"check": name, "status": "failed", "message": str(fault)}
    except Exception as error:
        return {"check": name, "status": "failed", "message": _crash(error)}
    return {"check": name, "status": "passed", "message": remark if isinstance(remark, str) else ""}


def attempts(checks: Mapping[str, Callable[[], object]]) -> Iterator[Finding]:
    """Run checks in order. Stop unless the first passes, as the rest would repeat its fault."""
    for index, (name, check) in enumerate(checks.items()):
        yield (finding := attempt(name, check))
        if index == 0 and finding["status"] != "passed":
            return


def _crash(error: Exception) -> str:
    """Describe an exception, pointing at the plugin's line rather than a library's if possible."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = {"zoo", "gymnasium", "numpy", "torch"}
    plugin_frames = [f for f in frames if not libraries & set(Path(f.filename).parent.parts[-4:])]
    frame = (plugin_frames or frames)[-1]
    return f"{one_line(error)} ({Path(frame.filename).name}, line {frame.lineno}, in {frame.name})"


def stored(state: Any) -> Any:
    """Return `state` as it would be after saving and loading a checkpoint."""
    arrays: archive.Arrays = {}
    content = json.loads(json.dumps(archive.pack(state, arrays)))
    return archive.unpack(content, {name: array.copy() for name, array in arrays.items()})


def difference(first: Any, second: Any, path: str = "") -> str | None:
    """Return the dotted path to the first difference between two trees, or None."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        first, second = dict(enumerate(first)), dict(enumerate(second))
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        if first.keys() != second.keys():
            return path or "the whole"
        inner = (difference(first[k], second[k], f"{path}.{k}".lstrip(".")) for k in first)
        return next(filter(None, inner), None)
    a, b = (np.asarray(x.detach().cpu() if hasattr(x, "detach") else x) for x in (first, second))
    equal = np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")
    return None if equal else path or "the whole"
