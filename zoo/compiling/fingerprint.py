"""Hashes all that numba freezes into a kernel."""

import dis
import hashlib
import pickle
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.types import Type
from numba.core.typing.templates import builtin_registry

# These need no hash: numba reimplements their functions, and their versions are in the cache's key.
LIBRARIES = {"numba", "numpy", *sys.stdlib_module_names}


class Fingerprint:
    """A hash of a kernel's code and everything it uses, which is the same in every process."""

    def __init__(self, kernel: Dispatcher) -> None:
        self.kernels: list[Any] = []
        self.is_complete = True  # False if it uses a value that cannot be hashed
        self.is_recursive = False
        self._hash = hashlib.sha256()
        self._visited: dict[object, int] = {}
        self._add(kernel, ())
        self.digest = self._hash.hexdigest()

    def _write(self, *values: object) -> None:
        self._hash.update(repr(values).encode())

    def _is_new(self, key: object) -> bool:
        """Record a visit, and return True if it is the first. Code can refer to itself."""
        is_new = key not in self._visited
        self._write(self._visited.setdefault(key, len(self._visited)))
        return is_new

    def _add(self, value: object, names: tuple[str, ...]) -> None:
        """Hash `value`. `names` are the names in the code that reads it, to select attributes."""
        self._write(type(value).__name__)
        match value:
            case Enum():
                self._add((type(value), value.name), names)
            case np.ndarray() | np.generic():
                self._write(value.dtype, value.shape, value.strides)
                self._hash.update(value.tobytes())
            case None | int() | float() | complex() | str() | bytes() | np.dtype() | Type():
                self._write(value)
            case tuple() | list():
                self._write(len(value), getattr(value, "_fields", None))
                for item in value:
                    self._add(item, names)
            case dict():
                self._add(list(value.items()), names)
            case set() | frozenset():
                self._add(sorted(value, key=repr), names)
            case CodeType():
                self._write(value.co_code, value.co_exceptiontable, value.co_names)
                self._write(value.co_argcount, value.co_varnames)
                self._add(value.co_consts, names)
            case ModuleType():
                self._write(value.__name__)
                if not _is_library(value.__name__) and self._is_new((value, names)):
                    self._add([getattr(value, name, None) for name in names], names)
            case _ if callable(value):
                self._add_callable(value)
            case _:  # a type that a numba extension adds
                self._add_pickled(value)

    def _add_pickled(self, value: object) -> None:
        try:
            self._hash.update(pickle.dumps(value))
        except Exception:
            self.is_complete = False

    def _add_callable(self, value: object) -> None:
        if not self._is_new(id(value)):
            self.is_recursive |= value is self.kernels[0]
            return
        module = getattr(value, "__module__", None) or ""
        self._write(module, getattr(value, "__name__", None))
        if isinstance(value, Dispatcher):
            self.kernels.append(value)
            self._add((value.py_func, value.targetoptions, value.locals), ())
        elif _is_library(module):
            return
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            self._add(_class_contents(value), ())
        else:  # numba's vectorize and intrinsic keep the function that they decorate
            self._add(getattr(value, "__wrapped__", None), ())

    def _add_function(self, function: FunctionType) -> None:
        global_names, names = _names_in(function.__code__)
        scope = function.__globals__
        self._add((function.__code__, function.__defaults__, function.__kwdefaults__), names)
        self._add({name: scope[name] for name in global_names if name in scope}, names)
        for cell in function.__closure__ or ():
            self._add(cell.cell_contents, names)
        self._add(list(_overloads(function)), ())


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES


@cache
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the globals that `code` and its inner functions read, and all names that they use."""
    loads = (each for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    global_names, names = tuple(load.argval for load in loads), code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_globals, inner_names = _names_in(constant)
            global_names, names = global_names + inner_globals, names + inner_names
    return global_names, names


def _class_contents(cls: Any) -> object:
    """Return what a kernel takes from an enum, a jitclass or a named tuple."""
    if issubclass(cls, Enum):
        return {name: member.value for name, member in cls.__members__.items()}
    if jitted := getattr(cls, "class_type", None):
        return jitted.struct, jitted.jit_methods, jitted.jit_props, jitted.jit_static_methods
    return getattr(cls, "_fields", None)


def _overloads(function: FunctionType) -> Iterator[object]:
    """Yield what numba compiles in place of `function`, by `numba.extending.overload`."""
    for target, typed in builtin_registry.globals:
        if target is function:
            for template in getattr(typed, "templates", ()):
                yield getattr(template, "_overload_func", None)
