"""Checksums of the user's code and of the values that it reads, as they are in memory.

A name does not tell two lambdas apart, nor a class from its edited self. Code counts by its
instructions, so comments, docstrings and its place in a file do not matter. Installed packages
count by name, so that upgrading one keeps the checksum.
"""

import copyreg
import dis
import hashlib
import io
import marshal
import random
import secrets
import site
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache, cached_property
from importlib.metadata import distribution
from itertools import filterfalse, pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from zoo.plugins.imports import package
from zoo.plugins.registry import DISTRIBUTION

PLAIN = type(None), bool, int, float, complex, str, bytes
GENERATORS = random.Random, np.random.Generator, np.random.RandomState
# Entries that Python, Gymnasium and zoo write into a class or an env when it is merely used.
BOOKKEEPING = (
    *("_abc_impl", "_np_random", "_np_random_seed", "autoreset_mode", "_zoo_build"),
    *("low_repr", "high_repr"),
)
LOCKS = type(threading.Lock()), type(threading.RLock())
LONG = 1000  # entries, from which a list or a dict of plain values is hashed in one piece
FEW = 100  # entries, which stand for a long list or dict of other objects
LARGE = 2**22  # bytes, from which an array counts by its sum and a sample
SAMPLE = 4096  # numbers
VARIES = "varies"
# Methods that write to a list or a set, and read nothing.
WRITERS = "append", "extend", "add", "clear"

_tokens: WeakKeyDictionary[object, str] = WeakKeyDictionary()


class _Node(NamedTuple):
    digest: str
    parts: "tuple[_Node, ...]" = ()
    name: str = ""  # of a variable, an attribute or an entry


def checksum(value: object, skips_handles: bool = False) -> str:
    """Return 16 hex digits that differ unless two values, and all that they refer to, are alike.

    A handle, such as a connection, cannot be looked into. It equals only itself, or with
    `skips_handles` any other of its type.
    """
    snapshot = Snapshot(value, skips_handles)
    return snapshot.shared_with(snapshot)


def is_installed(module: str | None) -> bool:
    """Return True for a module of Python, of zoo or of an installed package, and not the user's."""
    if module is None:  # as for a function from `exec`
        return False
    if is_zoos(module):
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or not isinstance(file, str):
        return package(module) in sys.stdlib_module_names
    return _is_in_library(file)


def is_zoos(module: str) -> bool:
    return package(module) in _own_packages()


@cache
def _own_packages() -> set[str]:
    return {"zoo", *(package(point.module) for point in distribution(DISTRIBUTION).entry_points)}


@cache
def _is_in_library(file: str) -> bool:
    folders = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    # On Windows that list also has Python's prefix, under which the user's code may lie.
    return any(Path(file).is_relative_to(each) for each in folders if each != sys.prefix)


def _token(value: object) -> str:
    """Return random digits, which stay the same for an object that allows a weak reference."""
    try:
        return _tokens.setdefault(value, secrets.token_hex(8))
    except TypeError:
        return secrets.token_hex(8)


class Snapshot:
    """The checksums of a value and of each of its parts, at one moment."""

    def __init__(
        self,
        value: object,
        skips_handles: bool = False,
        leaves_out: Iterable[object] = (),
        class_values: Container[str] | None = None,
    ) -> None:
        """With `class_values`, a class counts by its methods and the values with these names."""
        self.names_read: set[str] = set()
        """The attributes that the code in the value may read."""
        self._class_values = class_values
        self.generators: list[Any] = []
        """The random generators in the value, whose states do not count."""
        self._skips_handles = skips_handles
        # By id, each object's digest, and the object so that no other gets its id.
        self._seen = {id(each): ("left out", each) for each in leaves_out}
        try:
            self._root = self._node(value)
        except RecursionError:
            self._root = _Node(_token(value))

    def shared_with(self, later: "Snapshot") -> str:
        """Return a checksum that leaves out the parts that have changed since, such as counters."""
        return _digest(_shared(self._root, later._root))

    @property
    def size(self) -> int:
        return len(self._seen)

    def what_comes_back(self, again: "Snapshot", other: "Snapshot") -> list[str] | None:
        """Return the names that lead to a part which is the same `again`, but not in `other`."""
        return _what_comes_back(self._root, again._root, other._root)

    def _node(self, value: Any) -> _Node:
        if type(value) in PLAIN:
            return _Node(f"{value!a}")
        if id(value) in self._seen:
            return _Node(self._seen[id(value)][0])
        if type(value) is not tuple:  # whether equal tuples are one object is up to the compiler
            self._seen[id(value)] = "cycle", value
        parts = _Node(type(value).__name__), *map(self._node, self._parts(value))
        digest = _digest(*(part.digest for part in parts))
        if type(value) is not tuple:
            self._seen[id(value)] = digest, value
        is_pair = type(value) is tuple and len(value) == 2 and type(value[0]) is str
        is_named = is_pair and not callable(value[1])
        return _Node(digest, parts, value[0] if is_named else "")

    def _parts(self, value: Any) -> Any:
        """Return the values that `value` consists of."""
        if type(value) in (tuple, list, dict) and len(value) >= LONG:
            try:
                return [hashlib.sha256(marshal.dumps(value, 2)).digest()]
            except ValueError:  # it holds other objects
                entries = list(value.items() if type(value) is dict else value)
                return [len(entries), *entries[:: len(entries) // FEW]]
        if type(value) in (tuple, list):
            return value
        if type(value) is dict:
            return [item for item in value.items() if not _is_bookkeeping(item[0])]
        if isinstance(value, set | frozenset):  # its order changes from one process to the next
            around = [
                held for digest, held in self._seen.values() if digest in ("cycle", "left out")
            ]
            members = (Snapshot(each, self._skips_handles, around) for each in value)
            return sorted(each.shared_with(each) for each in members)
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return [_array_digest(value)]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            dense = value.detach().cpu().to_dense()
            return [(dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()]
        if isinstance(value, GENERATORS):
            self.generators.append(value)
            return ()
        if isinstance(value, LOCKS) or _is_output(value):
            return ()
        if isinstance(value, EnvSpec):
            wrappers = [(each.name, each.kwargs) for each in value.additional_wrappers]
            return value.id, value.kwargs, value.max_episode_steps, wrappers
        if isinstance(value, ModuleType | type | FunctionType | CodeType):
            return self._of_code(value)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        try:
            if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):
                return [wrapped]  # a function that is cached or compiled
            return _parts_of_object(value)
        except Exception:  # an object may refuse with any error
            return () if self._skips_handles else [_token(value)]

    def _of_code(self, value: ModuleType | type | FunctionType | CodeType) -> list[Any]:
        if isinstance(value, CodeType):
            self.names_read.update(_names_read(value))
        parts, names = _parts_of_code(value), self._class_values
        if names is None or not isinstance(value, type):
            return parts

        def is_unread(part: Any) -> bool:
            is_value = type(part) is tuple and not hasattr(part[1], "__get__")
            return is_value and part[0] not in names

        return list(filterfalse(is_unread, parts))


def _names_read(code: CodeType) -> Iterator[str]:
    for step, following in pairwise(dis.get_instructions(code)):
        is_load = step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST")  # the last for getattr
        if is_load and isinstance(step.argval, str) and following.argval not in WRITERS:
            yield step.argval


def _digest(*texts: str) -> str:
    return hashlib.sha256(",".join(texts).encode()).hexdigest()[:16]


def _shared(first: _Node, second: _Node) -> str:
    if first.digest == second.digest:
        return first.digest
    if len(first.parts) == len(second.parts):
        parts = list(map(_shared, first.parts, second.parts))
        if any(part != VARIES for part in parts[1:]):  # the first is the name of the type
            return _digest(*parts)
    return VARIES


def _what_comes_back(first: _Node, again: _Node, other: _Node) -> list[str] | None:
    if first.digest == again.digest == other.digest:
        return None
    name = [first.name] if first.name else []
    if len(first.parts) == len(again.parts) == len(other.parts):
        for names in map(_what_comes_back, first.parts, again.parts, other.parts):
            if names is not None:
                return name + names
    return name if first.digest == again.digest else None


def _array_digest(array: NDArray[Any]) -> str:
    """Hash an array. A large one that is mapped from a file is not read, but for the sample."""
    total, read = 0, array
    if array.nbytes >= LARGE and array.itemsize in (1, 2, 4, 8):
        read = array.flat[np.linspace(0, array.size - 1, SAMPLE, dtype=np.int64)]
        if not isinstance(array, np.memmap):
            total = int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64))
    return f"{array.dtype} {array.shape} {total} {hashlib.sha256(read.tobytes()).hexdigest()}"


def _is_output(value: object) -> bool:
    return isinstance(value, io.IOBase) and (value.closed or not value.readable())


def _is_bookkeeping(key: object) -> bool:
    return isinstance(key, str) and key in BOOKKEEPING


def _parts_of_object(value: Any) -> list[Any]:
    """Return what `copy` would rebuild an object from."""
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return [type(value), dict(value)]
    reduce = copyreg.dispatch_table.get(type(value))
    parts: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return [parts]
    if len(parts) > 2 and type(state := parts[2]) is dict:
        is_cache = {
            k: isinstance(getattr(type(value), str(k), None), cached_property) for k in state
        }
        parts = *parts[:2], {k: v for k, v in state.items() if not is_cache[k]} or None, *parts[3:]
    return [list(part) if isinstance(part, Iterator) else part for part in parts]


def _parts_of_code(value: ModuleType | type | FunctionType | CodeType) -> list[Any]:
    if isinstance(value, CodeType):
        arguments = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        steps = [step for step in dis.get_instructions(value) if step.opname != "KW_NAMES"]
        keywords = [each for each in value.co_consts if isinstance(each, tuple)]
        return [arguments, *keywords, *((step.opname, step.argval) for step in steps)]
    if isinstance(value, ModuleType):
        return [value.__name__] if is_installed(value.__name__) else _members(value)
    if isinstance(value, type):
        if is_installed(value.__module__):
            return [package(value.__module__), value.__qualname__]
        return [value.__name__, *value.__bases__, *_members(value)]
    enclosed = _enclosed(value)
    if is_installed(module := str(value.__globals__.get("__name__"))):
        return [package(module), value.__qualname__, enclosed]
    read = _values_read(value.__code__, value.__globals__ | enclosed)
    return [value.__code__, value.__defaults__, value.__kwdefaults__, *read]


def _members(owner: object) -> list[Any]:
    """Return a class's or a module's entries, without the likes of __doc__ and __file__."""
    return [
        (name, member)
        for name, member in sorted(vars(owner).items())
        if isinstance(member, FunctionType) or not (name.startswith("__") or name in BOOKKEEPING)
    ]


def _enclosed(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # the variable has no value yet
            continue
    return values


def _values_read(code: CodeType, scope: Mapping[str, Any]) -> Iterator[object]:
    """Yield the global and enclosed values that `code` reads.

    Of `args.size` or `config["size"]` that is the one entry, since another may be the seed.
    """
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if isinstance(step.argval, CodeType):
            yield from _values_read(step.argval, scope)
        is_load = step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
        if is_load and step.argval in scope and not _is_increment(steps[index : index + 4]):
            yield step.argval, _entry_read(scope[step.argval], steps, index + 1)


def _is_increment(steps: list[dis.Instruction]) -> bool:
    """Return True for `calls += 1`, which counts only where other code reads `calls`."""
    return len(steps) == 4 and steps[2].argrepr == "+=" and steps[3].argval == steps[0].argval


def _entry_read(value: Any, steps: list[dis.Instruction], index: int) -> object:
    """Follow the attributes and constant keys that the steps from `index` on take of `value`."""
    step, key = steps[index], steps[index].argval
    if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and not isinstance(value, type):
        if key in WRITERS and isinstance(value, list | set | deque):
            return None
        is_library = isinstance(value, ModuleType) and is_installed(value.__name__)
        if not is_library and key in getattr(value, "__dict__", ()):
            return _entry_read(vars(value)[key], steps, index + 1)
    elif step.opname == "LOAD_CONST" and isinstance(value, dict) and key in value:
        use = steps[index + 1]
        if use.opname == "BINARY_SUBSCR" or use.argrepr == "[]":  # the latter from Python 3.14 on
            return _entry_read(value[key], steps, index + 2)
    return value
