"""How a check reports, and the comparisons that checks share."""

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
    """What is wrong, and how to mend it."""


class Skip(Exception):
    """Why a check does not apply."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Fault(otherwise)


def attempt(name: str, check: Callable[[], object]) -> Finding:
    """A check may return a remark, which does not fail it."""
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
    """If the first check fails, the others would only repeat its fault."""
    for index, (name, check) in enumerate(checks.items()):
        yield (finding := attempt(name, check))
        if index == 0 and finding["status"] != "passed":
            return


def _crash(error: Exception) -> str:
    """Points at the plugin's line where there is one, rather than into a library."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = {"zoo", "gymnasium", "numpy", "torch"}
    own = [f for f in frames if not libraries & set(Path(f.filename).parent.parts[-4:])]
    frame = (own or frames)[-1]
    return f"{one_line(error)} ({Path(frame.filename).name}, line {frame.lineno}, in {frame.name})"


def stored(state: Any) -> Any:
    """`state` as it comes back from a checkpoint."""
    arrays: archive.Arrays = {}
    content = json.loads(json.dumps(archive.pack(state, arrays)))
    return archive.unpack(content, {name: array.copy() for name, array in arrays.items()})


def difference(first: Any, second: Any, path: str = "") -> str | None:
    """The dotted path to where two trees first differ, if they do."""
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
