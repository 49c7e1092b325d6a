"""Checksums of the user's code and of the values that it reads, as they are in memory.

A name does not tell two lambdas apart, nor a class from its edited self. Code counts by its
instructions, so comments, docstrings and its place in a file do not matter. Installed packages
count by name, so that upgrading one keeps the checksum.
"""

import copyreg
import dis
import hashlib
import random
import secrets
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib.metadata import distribution
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium.envs.registration import EnvSpec

from zoo.plugins.imports import package
from zoo.plugins.registry import DISTRIBUTION

PLAIN = type(None), bool, int, float, complex, str, bytes
GENERATORS = random.Random, np.random.Generator, np.random.RandomState
# Entries that Python, Gymnasium and zoo write into a class or an env when it is merely used.
BOOKKEEPING = (
    *("_abc_impl", "_np_random", "_np_random_seed", "autoreset_mode", "_zoo_build"),
    *("low_repr", "high_repr"),
)

_tokens: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def checksum(value: object, skips_handles: bool = False) -> str:
    """Return 16 hex digits that differ unless two values, and all that they refer to, are alike.

    A handle, such as a lock or an open file, cannot be looked into. It equals only itself, or
    with `skips_handles` any other of its type.
    """
    walk = _Walk(skips_handles)
    try:
        walk.add(value)
    except RecursionError:
        return _token(value)
    return walk.total.hexdigest()[:16]


def is_installed(module: str) -> bool:
    """Return True for a module of Python, of zoo or of an installed package, and not the user's."""
    if package(module) in _own_packages():
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or not isinstance(file, str):
        return package(module) in sys.stdlib_module_names
    return _is_in_library(file)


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


class _Walk:
    def __init__(self, skips_handles: bool) -> None:
        self.total, self._skips_handles = hashlib.sha256(), skips_handles
        # By id, each object's number, and the object so that no other gets its id.
        self._seen: dict[int, tuple[int, object]] = {}

    def add(self, value: Any) -> None:
        if type(value) in PLAIN:
            self.total.update(f"{value!a},".encode())
            return
        if type(value) is not tuple:  # whether equal tuples are one object is up to the compiler
            if id(value) in self._seen:
                self.add(f"object {self._seen[id(value)][0]}")
                return
            self._seen[id(value)] = len(self._seen), value
        self.total.update(f"{type(value).__name__}(".encode())
        for part in self._parts(value):
            self.add(part)
        self.total.update(b")")

    def _parts(self, value: Any) -> Any:
        """Return the values that `value` consists of."""
        if type(value) in (tuple, list):
            return value
        if type(value) is dict:
            return [item for item in value.items() if not _is_bookkeeping(item[0])]
        if isinstance(value, set | frozenset):  # its order changes from one process to the next
            return sorted(checksum(each, self._skips_handles) for each in value)
        if type(value) is np.ndarray and not value.dtype.hasobject:
            self.total.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return str(value.dtype), value.shape
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return [value.detach().cpu().to_dense().double().numpy()]
        if isinstance(value, GENERATORS):
            return ()
        if isinstance(value, EnvSpec):
            wrappers = [(each.name, each.kwargs) for each in value.additional_wrappers]
            return value.id, value.kwargs, value.max_episode_steps, wrappers
        if isinstance(value, ModuleType | type | FunctionType | CodeType):
            return _parts_of_code(value)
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


def _is_bookkeeping(key: object) -> bool:
    return isinstance(key, str) and key in BOOKKEEPING


def _parts_of_object(value: Any) -> list[Any]:
    """Return what `copy` would rebuild an object from."""
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return [type(value), dict(value)]
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(4)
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
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF") and step.argval in scope:
            yield _entry_read(scope[step.argval], steps, index + 1)


def _entry_read(value: Any, steps: list[dis.Instruction], index: int) -> object:
    """Follow the attributes and constant keys that the steps from `index` on take of `value`."""
    step, key = steps[index], steps[index].argval
    if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and not isinstance(value, type):
        is_library = isinstance(value, ModuleType) and is_installed(value.__name__)
        if not is_library and key in getattr(value, "__dict__", ()):
            return _entry_read(vars(value)[key], steps, index + 1)
    elif step.opname == "LOAD_CONST" and isinstance(value, dict) and key in value:
        use = steps[index + 1]
        if use.opname == "BINARY_SUBSCR" or use.argrepr == "[]":  # the latter from Python 3.14 on
            return _entry_read(value[key], steps, index + 2)
    return value
