"""Checks before each replay that all that a recording read from Python is as it was.

A guard is one read: of a dict's entry, an attribute, a length. Compiled code repeats them all
through Python's C API, in a few nanoseconds each. An object may be replaced by another whose reads
give the same results, as when an agent's settings are.
"""

import ctypes
import sys
import sysconfig
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from operator import getitem
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import int64
from torch import Tensor

import zoo
from zoo_compiled.guards.kinds import is_atom
from zoo_compiled.guards.symbols import is_number
from zoo_compiled.machine.intrinsics import ask, peek, poke

ABSENT: Any = type("Absent", (), {})()
COLUMNS = 5  # of a row: the function, its two arguments, the expected result, and its release
NONE_FAILS, MOVED, STALE = -1, -2, -1
# Where CPython keeps an object's type, a container's length and a dict's version (PEP 509).
HAS_USUAL_LAYOUT = object.__basicsize__ == 16 and not sysconfig.get_config_var("Py_GIL_DISABLED")
TYPE_AT, LENGTH_AT, VERSION_AT = 8, 16, 24
MANAGED_DICT, BEFORE_INSTANCE = 1 << 4, -32  # such a class keeps a dict's address before an object
HOLD_POINTERS = FunctionType, CellType
HAS_VERSIONS = sys.version_info < (3, 13)
_stale_word = np.full(1, STALE)  # for the guards that have to be checked each time
UNSHIELDED: int = _stale_word.ctypes.data


def _address(name: str) -> int:
    return int(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0)


class Reader(NamedTuple):
    in_python: Callable[[Any, Any], Any]
    function: int
    gives_reference: bool = False  # which has to be released
    takes_index: bool = False
    gives_size: bool = False


def _size(name: str, kind: Any) -> Reader:
    return Reader(lambda held, _: kind.__len__(held), _address(name), gives_size=True)


ENTRY = Reader(lambda held, key: dict.get(held, key, ABSENT), _address("PyDict_GetItemWithError"))
ATTRIBUTE = Reader(lambda held, key: getattr(held, key, ABSENT), _address("PyObject_GetAttr"), True)
TYPE = Reader(lambda held, _: type(held), _address("PyObject_Type"), True)
VARS = Reader(lambda held, _: vars(held), _address("PyObject_GenericGetDict"), True)
ITEMS = {
    list: Reader(getitem, _address("PyList_GetItem"), takes_index=True),
    tuple: Reader(getitem, _address("PyTuple_GetItem"), takes_index=True),
}
SIZES = {kind: _size(f"Py{kind.__name__.title()}_Size", kind) for kind in (dict, list, tuple)}
RELEASE, CLEAR_ERROR = _address("Py_DecRef"), _address("PyErr_Clear")


@dataclass(eq=False, slots=True)
class Watched:
    """An object that existed before the recording, and the reads of it."""

    held: Any
    can_be_replaced: bool
    guards: "dict[tuple[Reader, Any], Guard]" = field(default_factory=dict)
    guarded_by: "list[Guard]" = field(default_factory=list)
    before: Any = None  # a copy of its contents, if it is a container
    owner: type | None = None  # the class whose attributes it holds, if any

    def assign(self, key: Any, value: Any) -> None:
        """Set an entry of a dict, or delete it."""
        if self.owner is None:
            self.held.__delitem__(key) if value is ABSENT else self.held.__setitem__(key, value)
        else:  # a class has caches, which only this renews
            delattr(self.owner, key) if value is ABSENT else setattr(self.owner, key, value)


@dataclass(eq=False, slots=True)
class Guard:
    watched: Watched
    reader: Reader
    key: Any
    expected: Any
    result: Watched | None = None
    is_needed: bool = True  # or else it can fail only once its object has been replaced
    row: int = -1

    def read(self) -> Any:
        return self.reader.in_python(self.watched.held, self.key)

    def identity(self) -> Hashable:
        """A number goes by its name, which a checkpoint can keep, and a tensor by its place too."""
        is_named = is_number(self.expected) and isinstance(self.key, str)
        return self.key if is_named else (id(self.watched.held), id(self.key))

    def word(self) -> int | None:
        """Return the address of a word that changes whenever this read's result does, if any."""
        held = self.watched.held
        if not HAS_USUAL_LAYOUT:
            return None
        if HAS_VERSIONS and self.reader in (ENTRY, SIZES[dict]):
            return id(held) + VERSION_AT
        if self.reader.gives_size:
            return id(held) + LENGTH_AT
        if self.reader is VARS or (self.reader is ATTRIBUTE and type(held) in HOLD_POINTERS):
            return _pointer_to(self.expected, held)
        return id(held) + TYPE_AT if self.reader is TYPE else None

    def as_row(self) -> tuple[int, ...]:
        reader, expected = self.reader, self.expected
        key = self.key if reader.takes_index else 0 if self.key is None else id(self.key)
        key = id(None) if reader is ENTRY and self.key is None else key
        result = expected if reader.gives_size else 0 if expected is ABSENT else id(expected)
        release = RELEASE if reader.gives_reference else 0
        return reader.function, id(self.watched.held), key, result, release


_MOVED_TENSOR = Guard(Watched(None, False), ATTRIBUTE, "data", None)


def _pointer_to(target: object, holder: object) -> int | None:
    """Return the one word of `holder` that has the address of `target`, if there is one."""
    kind = type(holder)
    first = BEFORE_INSTANCE if kind.__flags__ & MANAGED_DICT else 0
    words = (id(holder) + at for at in range(first, kind.__basicsize__, 8))
    found = [at for at in words if ctypes.c_int64.from_address(at).value == id(target)]
    return found[0] if len(found) == 1 else None


def _words_of(tensor: Tensor, storage: Any) -> list[tuple[int, int]]:
    """Return the address and the value of each word that says where a tensor's numbers are."""
    owners = tensor._cdata, tensor._cdata, storage._cdata
    values = storage._cdata, int(tensor.storage_offset()), storage.data_ptr()
    return [(owner + at, value) for owner, at, value in zip(owners, _places(), values, strict=True)]


@cache
def _places() -> list[int]:
    """Find where torch keeps a tensor's storage and offset, and a storage's address."""
    tensor = torch.empty(1999)[1997:]
    storage = tensor.untyped_storage()

    def place(owner: int, value: int) -> int:
        return next(
            at for at in range(0, 176, 8) if ctypes.c_int64.from_address(owner + at).value == value
        )

    in_tensor = (place(tensor._cdata, value) for value in (storage._cdata, 1997))
    return [*in_tensor, place(storage._cdata, storage.data_ptr())]


class Table:
    def __init__(self, guards: list[Guard], tensors: Iterable[Tensor]) -> None:
        """It also checks that the `tensors` keep their memory."""
        self._all, self._tensors = guards, [(each, each.untyped_storage()) for each in tensors]
        self._fixed_words = [word for pair in self._tensors for word in _words_of(*pair)]
        self._held = {id(each.watched.held) for each in guards}
        self._held |= {id(each.result.held) for each in guards if each.result}
        _first_failure.compile((int64,) * 4)  # type: ignore[attr-defined]
        self._lay_out()

    def _lay_out(self) -> None:
        """Group the guards behind words of memory that change whenever one of them could fail."""
        groups: dict[int, list[Guard]] = {}
        for guard in (each for each in self._all if each.is_needed):
            groups.setdefault(guard.word() or UNSHIELDED, []).append(guard)
        self._guards = [guard for group in groups.values() for guard in group]
        for row, guard in enumerate(self._guards):
            guard.row = row
        self._rows = np.array([guard.as_row() for guard in self._guards], np.int64)
        ends = np.cumsum([len(group) for group in groups.values()]).tolist()
        words = [
            [address, STALE, first, end]
            for address, first, end in zip(groups, [0, *ends], ends, strict=False)
        ]
        self._group_of = {g: index for index, group in enumerate(groups.values()) for g in group}
        self._words = np.array(words + [[*word, 0, 0] for word in self._fixed_words], np.int64)
        self._arguments = (
            self._words.ctypes.data,
            len(self._words),
            self._rows.ctypes.data,
            CLEAR_ERROR,
        )

    def holds(self) -> bool:
        """Return True if all is just as it was. If not, `failure` may still find it acceptable."""
        return bool(_first_failure(*self._arguments) == NONE_FAILS)

    def failure(self) -> Guard | None:
        """Return a guard that fails, or None."""
        replaced: set[Watched] = set()
        while (row := _first_failure(*self._arguments)) != NONE_FAILS:
            guard = self._guards[row] if row != MOVED else _MOVED_TENSOR
            if row == MOVED or not self._accept(guard, guard.read(), replaced):
                return guard
        return None

    def _accept(self, guard: Guard, new: Any, replaced: set[Watched]) -> bool:
        """Expect `new` from now on, if it may serve as well as what was recorded."""
        old, watched, changed = guard.expected, guard.result, [guard]
        if type(new) is not type(old) or guard.reader.gives_size or new is old:
            return False
        if watched is None:
            if not (is_atom(new) and new == old and repr(new) == repr(old)):
                return False
        elif not watched.can_be_replaced or watched in replaced or id(new) in self._held:
            return False
        else:
            replaced.add(watched)
            self._held ^= {id(old), id(new)}
            watched.held, changed = new, watched.guarded_by
        for each in changed:
            each.expected = new
        own = list(watched.guards.values()) if watched else []
        if any(not each.is_needed for each in own):
            for each in own:
                each.is_needed = True
            self._lay_out()
        for each in *changed, *own:
            if each.row >= 0:
                self._rows[each.row] = each.as_row()
                if self._words[group := self._group_of[each], 0] != UNSHIELDED:
                    self._words[group, :2] = each.word() or UNSHIELDED, STALE
        return True

    def varied(self, ignored: set[int]) -> set[Hashable]:
        """Return the identities of the numbers and tensors that others have since replaced.

        `ignored` has the ids of tensors that could not be inputs.
        """
        entries = (g for g in self._guards if g.reader is ENTRY and id(g.expected) not in ignored)
        return {guard.identity() for guard in entries if _has_varied(guard.expected, guard.read())}


def _has_varied(old: Any, new: Any) -> bool:
    if is_number(old):
        return is_number(new) and bool(new != old)
    return type(old) is type(new) is Tensor and new is not old


@zoo.compiled(_nrt=False)
def _first_failure(words: int, count: int, rows: int, clear_error: int) -> int:
    """Return the row of a guard that fails. It holds the GIL, as it calls into Python.

    Each of the `words` has its address, its value when its guards last held, and their rows.
    """
    for group in range(0, 4 * count, 4):
        value = peek(peek(words, group), 0)
        if value == peek(words, group + 1) and value != STALE:
            continue
        if peek(words, group + 2) == peek(words, group + 3):
            return MOVED
        for index in range(peek(words, group + 2), peek(words, group + 3)):
            row = rows + 8 * COLUMNS * index
            result = ask(peek(row, 0), peek(row, 1), peek(row, 2))
            if peek(row, 4) and result:
                ask(peek(row, 4), result, 0)
            if not result or result == -1:
                ask(clear_error, 0, 0)
            if result != peek(row, 3):
                return index
        poke(words, group + 1, value)
    return NONE_FAILS
