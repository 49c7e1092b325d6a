"""Finds the objects that a function can reach, and guards each read that it could make of them.

Before any of its code runs, the names in that code are followed from its arguments and globals. An
object is old if a chain of such reads leads to it from the method's own object or from a module.
Only old ones are guarded, as the others are made anew in each call.
"""

import gc
import sys
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np
from torch import Tensor

from zoo_compiled.guards.kinds import ATOMS, is_atom, is_open, is_pure, name_of
from zoo_compiled.guards.scopes import BY_NO_NAME, Scope, is_library
from zoo_compiled.guards.substitutes import CONVERTERS, SUBSTITUTES
from zoo_compiled.guards.symbols import Symbol
from zoo_compiled.guards.table import (
    ABSENT,
    ATTRIBUTE,
    ENTRY,
    ITEMS,
    SIZES,
    TYPE,
    VARS,
    Guard,
    Reader,
    Watched,
)
from zoo_compiled.refusals import Refusal

MOST_ITEMS, LARGEST_ARRAY = 2000, 2**16  # of a container, and in bytes, as each replay checks them
# What these hold never changes.
WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.FunctionType: (
        "__code__",
        "__closure__",
        "__defaults__",
        "__kwdefaults__",
        "__globals__",
    ),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
OF_PARAMETERS = "_backward_hooks", "_post_accumulate_grad_hooks"
COPIED = set, frozenset, deque, np.ndarray  # whose contents are compared in Python


class Walk:
    def __init__(self, substitute: Callable[[Guard], Any]) -> None:
        """`substitute` returns what is to replace the entry that a guard reads, or None."""
        self._substitute = substitute
        self.old: dict[int, Watched] = {}
        self.guards: list[Guard] = []
        self.only_stored: set[Guard] = set()
        self.put_in: dict[tuple[Watched, Any], Any] = {}  # in place of these entries
        self.ordered: dict[Watched, list[Any]] = {}  # the keys of dicts whose order may matter
        self.tensors: list[Tensor] = []
        self.of_libraries: set[Watched] = set()  # their modules' variables
        # These go by the identity of code objects.
        self._functions: dict[int, dict[Watched, None]] = {}
        self._has_run: set[int] = set()
        self._nested: set[int] = set()
        self._of_classes: dict[tuple[type, Scope], dict[str, Any]] = {}
        self._visited: set[tuple[int, Scope | None]] = set()

    def watch(self, value: Any, can_be_replaced: bool = True) -> Watched:
        """Take `value` to be old."""
        if id(value) not in self.old:
            is_unique = isinstance(value, Tensor | type | types.ModuleType | set | deque)
            is_known = type(value) in WRAPPERS or type(value) is types.CellType or is_open(value)
            self.old[id(value)] = watched = Watched(value, is_known and not is_unique)
            if isinstance(value, dict):
                watched.before = dict(dict.items(value))
            elif isinstance(value, (list, *COPIED)):
                is_large = isinstance(value, np.ndarray) and value.nbytes > LARGEST_ARRAY
                watched.before = None if is_large else value.copy()
            elif isinstance(value, Tensor):
                self.tensors.append(value)
        self.old[id(value)].can_be_replaced &= can_be_replaced
        return self.old[id(value)]

    def namespace(self, variables: dict[str, Any]) -> Watched:
        watched = self.watch(variables, can_be_replaced=False)
        if is_library(str(variables.get("__name__"))):
            self.of_libraries.add(watched)
        return watched

    def class_namespace(self, kind: type) -> Watched:
        watched = self.watch(gc.get_referents(vars(kind))[0], can_be_replaced=False)
        watched.owner = kind
        return watched

    def enter(self, frame: types.FrameType, scope: Scope, values: Iterable[Any]) -> None:
        """Follow a frame's names from its globals, and from `values`."""
        pending = list(values)
        if (id(frame.f_globals), scope) not in self._visited:
            self._visited.add((id(frame.f_globals), scope))
            pending.append(Tensor)
            own, built_in = self.namespace(frame.f_globals), self.namespace(frame.f_builtins)
            for name in scope.globals:
                if not scope.is_trusted or _can_be_patched(own.before.get(name)):
                    self._entry(own, name, pending, scope)
                if name not in own.before and name in built_in.before and not scope.is_trusted:
                    self._entry(built_in, name, pending, BY_NO_NAME)
            if not scope.is_trusted:
                self._offer_converters(own, scope)
            self._stored(own, scope)
            pending += (self.watch(module).held for module in scope.imports)
        self.follow(pending, scope)

    def _offer_converters(self, own: Watched, scope: Scope) -> None:
        """Let `float` and `type` take symbols, in a module that does nothing but call them."""
        for name in CONVERTERS.keys() & scope.globals - own.before.keys():
            if name in scope.not_called:
                self.put_in[own, name] = ABSENT
                own.held.pop(name, None)
            elif (own, name) not in self.put_in:
                self._put_in(own, name, CONVERTERS[name])

    def follow(self, pending: list[Any], scope: Scope) -> None:
        seen: set[int] = set()
        for value in pending:
            kind: type = type(value)
            key = id(value)
            if key in seen or (key, scope) in self._visited or _holds_nothing(kind):
                continue
            if key in self.old or issubclass(kind, type | types.ModuleType):
                self._visited.add((key, scope))
                self._follow_old(self.watch(value), scope, pending)
            elif kind is not Tensor:
                seen.add(key)
                self._follow_new(value, scope, pending)

    def _follow_new(self, value: Any, scope: Scope, pending: list[Any]) -> None:
        if isinstance(value, Tensor):
            pending.append(type(value))
        elif isinstance(value, types.FunctionType):
            pending += gc.get_referents(*value.__closure__ or ())
        elif is_open(value):
            variables = getattr(value, "__dict__", {})
            names = variables.keys() if scope.reads_all else variables.keys() & scope.attributes
            pending += type(value), *map(variables.get, names)
            if isinstance(value, dict | list | tuple | set | deque) or not variables:
                pending += _referents(value)
        elif not isinstance(value, types.FrameType | types.GeneratorType | types.TracebackType):
            pending += _referents(value)  # as an iterator's list

    def _follow_old(self, watched: Watched, scope: Scope, pending: list[Any]) -> None:
        value: Any = watched.held
        kind: type = type(value)
        if isinstance(value, types.ModuleType):
            self._entries(self.namespace(vars(value)), scope, pending)
        elif isinstance(value, type):
            if not is_pure(value):
                self._refuse(value, scope)
            self._class_attributes(value, scope, pending)
        elif kind is types.FunctionType:
            self._function(watched, scope, pending)
        elif kind in WRAPPERS:
            self._unwrap(watched, pending)
        elif kind is weakref.ref:
            self._found(value(), pending)
        elif kind is types.CellType:
            self._guard(watched, ATTRIBUTE, "cell_contents", pending)
        elif isinstance(value, Tensor):
            for name in ("requires_grad", *(OF_PARAMETERS if value.requires_grad else ())):
                self._guard(watched, ATTRIBUTE, name, pending)
            self._added_attributes(watched, scope, pending)
        elif kind is np.ndarray and watched.before is not None and value.dtype != object:
            return
        elif is_open(value):
            self._items(watched, scope, pending)
            self._attributes(watched, scope, pending)
        elif callable(value) and is_pure(value):
            if not isinstance(owner := getattr(value, "__self__", None), types.ModuleType):
                self._found(owner, pending)
        else:
            self._refuse(value, scope)

    def _refuse(self, value: object, scope: Scope) -> None:
        if not scope.is_trusted:
            raise Refusal(f"it uses {name_of(value)}, whose state a recording cannot follow")

    def _function(self, watched: Watched, scope: Scope, pending: list[Any]) -> None:
        """What a function holds matters only once it runs, and most within reach never do."""
        function = watched.held
        alike = self._functions.setdefault(id(function.__code__), {})
        alike[watched] = None
        if id(function.__code__) in self._has_run:
            self._unwrap(watched, [])
        self._added_attributes(watched, scope, pending)

    def _added_attributes(self, watched: Watched, scope: Scope, pending: list[Any]) -> None:
        """Follow what code may have put on a tensor or a function, which seldom have anything."""
        if scope.probed or scope.stored - {"grad"} or scope.attributes & vars(watched.held).keys():
            self._attributes(watched, scope, pending)

    def _unwrap(self, watched: Watched, pending: list[Any]) -> None:
        own: list[Any] = []
        for name in WRAPPERS[type(watched.held)]:
            self._guard(
                watched,
                ATTRIBUTE,
                name,
                [] if name == "__globals__" else own,
                is_needed=name == "__code__",
            )
        pending += own
        self.follow(own, BY_NO_NAME)

    def knows(self, code: types.CodeType) -> bool:
        """Return True for the code of an old function, or of one that was made in the call."""
        return id(code) in self._functions or id(code) in self._nested

    def call(self, code: types.CodeType) -> None:
        if id(code) not in self._has_run:
            self._has_run.add(id(code))
            self._nested.update(id(each) for each in code.co_consts if type(each) is types.CodeType)
            for watched in list(self._functions.get(id(code), ())):
                self._unwrap(watched, [])

    def _items(self, watched: Watched, scope: Scope, pending: list[Any]) -> None:
        value = watched.held
        kind: Any = next((each for each in (*SIZES, *COPIED) if isinstance(value, each)), None)
        if kind is None or value is sys.modules:
            return
        if len(value) > MOST_ITEMS:
            self._refuse(value, scope)
        elif kind in COPIED:
            for each in value:
                self._found(each, pending)
        else:
            items, can_change = value if kind is tuple else watched.before, kind is not tuple
            self._guard(watched, SIZES[kind], None, [], len(items), can_change)
            is_users = not (scope.is_trusted or scope.is_zoos)
            if kind is dict and len(items) > 1 and (is_users or type(value) is OrderedDict):
                self.ordered[watched] = list(value)
            for key in items if kind is dict else range(len(items)):
                if kind is dict:
                    self._found(key, pending)
                    self._entry(watched, key, pending, scope)
                else:
                    self._guard(watched, ITEMS[kind], key, pending, items[key], can_change)
            pending += dict.values(value) if kind is dict else value

    def _attributes(self, watched: Watched, scope: Scope, pending: list[Any]) -> None:
        kind: type = type(watched.held)
        if kind in (dict, list, tuple):
            return
        self._guard(
            watched,
            TYPE,
            None,
            [],
            is_needed=is_open(watched.held) and kind.__module__ != "collections",
        )
        of_class = self._class_attributes(kind, scope, pending)
        for name, attribute in of_class.items():
            if isinstance(attribute, types.MemberDescriptorType):  # a slot
                self._guard(watched, ATTRIBUTE, name, pending)
        if kind.__dictoffset__ and kind.__module__ != "collections":
            variables = self._guard(watched, VARS, None, []).result
            assert variables
            self._entries(variables, scope, pending)
            # A new attribute could hide one of the class's, or one that `__getattr__` gives.
            self._guard(variables, SIZES[dict], None, [], len(variables.before))

    def _class_attributes(self, kind: type, scope: Scope, pending: list[Any]) -> dict[str, Any]:
        if (kind, scope) in self._of_classes:
            return self._of_classes[kind, scope]
        found = self._of_classes[kind, scope] = dict[str, Any]()
        for base in kind.__mro__:
            if base.__flags__ & (1 << 8):  # it is immutable
                continue
            variables = self.class_namespace(base)
            self._guard(variables, SIZES[dict], None, [], len(variables.before))
            names = variables.before.keys() if scope.reads_all else scope.attributes
            for name in (variables.before.keys() & names).difference(found, ["__dict__"]):
                found[name] = variables.before[name]
                self._entry(variables, name, pending, scope)
            found |= {
                name: variables.before[name] for name in variables.before.keys() & scope.stored
            }
            if (id(variables), None) not in self._visited:  # which run without being named
                self._visited.add((id(variables), None))
                for name, method in variables.before.items():
                    if name.startswith("__") and callable(method):
                        self._guard(variables, ENTRY, name, special := list[Any](), method)
                        self.follow(special, BY_NO_NAME)
            self._stored(variables, scope)
        return found

    def _entries(self, variables: Watched, scope: Scope, pending: list[Any]) -> None:
        reads_all = scope.reads_all and "__name__" not in variables.before
        is_internal = scope.is_trusted and variables in self.of_libraries
        for name in variables.before if reads_all else variables.before.keys() & scope.attributes:
            if not is_internal or _can_be_patched(variables.before[name]):
                self._entry(variables, name, pending, scope)
        if "__name__" in variables.before:  # a module's length has no guard, as imports change it
            for name in scope.probed:
                self._entry(variables, name, pending, scope)
        new = (variables.held.keys() - variables.before.keys()) & scope.attributes
        pending += map(variables.held.get, new)
        self._stored(variables, scope)

    def _stored(self, variables: Watched, scope: Scope) -> None:
        """Guard what is only set, too: setting the value that it has already leaves no trace."""
        for name in variables.before.keys() & scope.stored:
            if (ENTRY, name) not in variables.guards:
                guard = self._guard(variables, ENTRY, name, [], variables.before[name])
                self.only_stored.add(guard)

    def _entry(self, variables: Watched, key: Any, pending: list[Any], scope: Scope) -> None:
        value = variables.before.get(key, ABSENT)
        guard = self._guard(variables, ENTRY, key, pending, value)
        self.only_stored.discard(guard)
        if (current := dict.get(variables.held, key, ABSENT)) is not value:
            if current is not self.put_in.get((variables, key)):
                pending.append(current)
        elif (substitute := self._substitute(guard)) is not None:
            self._put_in(variables, key, substitute)
        elif id(value) in SUBSTITUTES and not (scope.is_trusted or variables.owner):
            self._put_in(variables, key, SUBSTITUTES[id(value)])

    def _put_in(self, variables: Watched, key: Any, substitute: Any) -> None:
        self.put_in[variables, key] = substitute
        variables.assign(key, substitute)

    def _guard(
        self,
        watched: Watched,
        reader: Reader,
        key: Any,
        pending: list[Any],
        value: Any = NotImplemented,
        is_needed: bool = True,
    ) -> Guard:
        if (guard := watched.guards.get((reader, key))) is None:
            value = reader.in_python(watched.held, key) if value is NotImplemented else value
            guard = watched.guards[reader, key] = Guard(
                watched, reader, key, value, None, is_needed
            )
            self.guards.append(guard)
            if not (is_atom(value) or value is ABSENT):
                guard.result = self.watch(value)
                guard.result.guarded_by.append(guard)
        if guard.result:
            pending.append(guard.expected)
        return guard

    def _found(self, value: Any, pending: list[Any]) -> None:
        """Follow an old object that no guard leads to."""
        if not is_atom(value):
            pending.append(self.watch(value, can_be_replaced=False).held)


@cache
def _holds_nothing(kind: type) -> bool:
    return issubclass(kind, (*ATOMS, Symbol))


def _can_be_patched(value: Any) -> bool:
    """Return True for what users change in a library: its functions, and its dicts of hooks."""
    return callable(value) or isinstance(value, types.ModuleType | dict)


def _referents(value: Any) -> list[Any]:
    return [each for each in gc.get_referents(value) if not isinstance(each, type)]
