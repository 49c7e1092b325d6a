"""Watches a method's Python while it is recorded, and takes back all that it changed.

A profile function sees each function before it runs. A few of Tensor's methods and of the built-ins
are replaced meanwhile, as they read what neither it nor torch's dispatcher can see.
"""

import builtins
import math
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Generator, Tensor

from zoo import recording
from zoo_compiled.guards.items import Item
from zoo_compiled.guards.kinds import name_of
from zoo_compiled.guards.numbers import Formulas
from zoo_compiled.guards.scopes import BY_NO_NAME, Scope, scope_of
from zoo_compiled.guards.table import ABSENT, ATTRIBUTE, ENTRY, Guard, Watched
from zoo_compiled.guards.walking import Walk
from zoo_compiled.refusals import Refusal

READ_VALUES = "tolist", "numpy", "__bool__", "__int__", "__index__", "__float__"
READ_MEMORY = "data_ptr", "untyped_storage", "__dlpack__", "__repr__"
TENSOR: Any = torch._C.TensorBase
_one_at_a_time = threading.RLock()


class Write(NamedTuple):
    variables: Watched
    key: Any
    value: Any


class Watch:
    """As a context manager, it pauses the watching."""

    def __init__(self, formulas: Formulas, varying: Collection[str], roots: list[Any]) -> None:
        self.walk = Walk(formulas, varying)
        self.refusal: Refusal | None = None
        self.place = ""  # the function that ran when it refused
        self.gradients: dict[int, Tensor | None] = {}  # what each old tensor had, by its identity
        self.resets: dict[int, bool] = {}  # whether its `grad` was set before it was read
        self._roots, self._thread, self._pauses = roots, threading.get_ident(), 1
        self._import: FrameType | None = None

    def run(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        walk, previous = self.walk, sys.getprofile()
        with _one_at_a_time, ExitStack() as patches:
            walk.class_namespace(Tensor)
            walk.namespace(vars(builtins))
            walk.namespace(vars(math))
            walk.watch(self._roots)
            walk.follow([self._roots, walk.watch(method).held], BY_NO_NAME)
            for owner, name, new in self._replacements():
                patches.callback(_restore, owner, name, vars(owner).get(name, ABSENT))
                setattr(owner, name, new)
            self.__exit__()
            try:
                return method(*arguments)
            finally:
                self.__enter__()
                _resume(previous)

    def __enter__(self) -> None:
        self._pauses += 1
        sys.setprofile(None)

    def __exit__(self, *error: object) -> None:
        self._pauses -= 1
        if not self._pauses:
            sys.setprofile(self._event)

    def _event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "c_call" and argument is not print and type(argument.__self__) is not Generator:
            return
        if event != "c_return" and event != "c_exception":
            self._pauses += 1
            try:
                self._see(frame, event, argument)
            finally:
                self._pauses -= 1

    def _see(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._import:
            self._import = None if event == "return" and frame is self._import else self._import
        elif event == "c_call":
            if scope_of(frame):
                self.refuse(f"it calls {name_of(argument)}", frame)
        elif event == "call" and frame.f_code.co_filename.startswith("<frozen importlib"):
            self._import = frame
        elif event in ("call", "return") and (scope := scope_of(frame)):
            values = [*frame.f_locals.values()] if event == "call" else _given(frame, argument)
            if event == "call":
                code = frame.f_code
                if code.co_freevars and not (scope.is_trusted or self.walk.knows(code)):
                    self.refuse("it calls a function whose closure cannot be followed", frame)
                self.walk.call(code)
            else:
                caller = frame.f_back
                while caller and not scope_of(caller) and caller.f_code is not RUN:
                    caller = caller.f_back
                if not (caller and (scope := scope_of(caller))):
                    return
                frame = caller
            self._follow(frame, scope, values)

    def _follow(self, frame: FrameType, scope: Scope, values: list[Any]) -> None:
        try:
            self.walk.enter(frame, scope, values)
        except Refusal as refusal:
            self.refuse(str(refusal), frame)
        finally:
            for tensor in self.walk.tensors[len(self.gradients) :]:
                self.gradients[id(tensor)] = gradient_of(tensor)

    def refuse(self, reason: str, frame: FrameType | None) -> NoReturn:
        with self:
            if not self.refusal:
                self.refusal, self.place = Refusal(reason), culprit(frame)
        raise self.refusal

    def _is_watched(self) -> bool:
        return not (self._pauses or self._import) and threading.get_ident() == self._thread

    def _replacements(self) -> Iterator[tuple[Any, str, Any]]:
        for name in *READ_VALUES, *READ_MEMORY:
            yield Tensor, name, self._refusing(name, getattr(Tensor, name))
        yield Tensor, "item", self._item(Tensor.item)
        yield Tensor, "grad", property(self._get_gradient, self._set_gradient, self._set_gradient)
        yield Tensor, "data", property(TENSOR.data.__get__, self._set_data)
        for function in getattr, hasattr:
            yield builtins, function.__name__, self._following(function)
        for name in "exp", "log", "sqrt", "cos", "sin", "tanh", "pow", "floor", "ceil":
            yield math, name, self._computing(getattr(math, name))

    def _refusing(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        def method(*arguments: Any, **named: Any) -> Any:
            if self._is_watched():
                self.refuse(f"it reads a tensor's value, with {name.strip('_')}", sys._getframe(1))
            return original(*arguments, **named)

        return method

    def _item(self, original: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        def refuse(reason: str) -> NoReturn:
            self.refuse(reason, sys._getframe())

        def item(tensor: Tensor) -> Any:
            if not self._is_watched():
                return original(tensor)
            if tensor.dtype == torch.bool:
                refuse("it branches on a tensor's value")
            return Item(tensor, refuse)

        return item

    def _following(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def function(owner: Any, name: Any, *default: Any) -> Any:
            if self._is_watched():
                with self:
                    if scope := scope_of(frame := sys._getframe(1)):
                        wider = _widened(scope, name)
                        self._follow(frame, wider, [owner])
            return original(owner, name, *default)

        return function

    def _computing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *numbers: recording.computed(original, *numbers)

    def _get_gradient(self, tensor: Tensor) -> Any:
        if self._is_watched():
            self.resets.setdefault(id(tensor), False)
        return TENSOR.grad.__get__(tensor)

    def _set_gradient(self, tensor: Tensor, value: Tensor | None = None) -> None:
        if self._is_watched():
            self.resets.setdefault(id(tensor), True)
        TENSOR.grad.__set__(tensor, value)

    def _set_data(self, tensor: Tensor, value: Tensor) -> None:
        if self._is_watched() and id(tensor) in self.walk.old:
            if TENSOR.data_ptr(tensor) != TENSOR.data_ptr(value) or tensor.shape != value.shape:
                self.refuse("it gives a tensor new memory", sys._getframe(1))
            return
        TENSOR.data.__set__(tensor, value)

    def undo(self) -> list[Write]:
        """Put back what the method has changed in old objects, and return its writes to dicts."""
        walk, writes = self.walk, []
        stand_ins = {(guard.watched, guard.key): each for guard, each in walk.stand_ins.items()}
        for watched in walk.old.values():
            held, before = watched.held, watched.before
            if (
                isinstance(held, dict)
                and watched not in walk.of_libraries
                and held is not sys.modules
            ):
                for key in _changed_keys(held, before):
                    value = dict.get(held, key, ABSENT)
                    if value is not stand_ins.get((watched, key), before):
                        writes.append(Write(watched, key, value))
                    watched.assign(key, before.get(key, ABSENT))
            elif before is not None and not isinstance(held, dict) and not is_same(held, before):
                self.refusal = self.refusal or Refusal(f"it changes {name_of(held)}")
                _refill(held, before)
        for guard in walk.guards:
            if guard.reader is ATTRIBUTE and guard.read() is not guard.expected:
                self.refusal = self.refusal or Refusal(f"it changes {guard.key}")
                _restore_attribute(guard)
        for tensor in walk.tensors[: len(self.gradients)]:
            if gradient_of(tensor) is not self.gradients[id(tensor)]:
                tensor.grad = self.gradients[id(tensor)]
        return writes

    def guards(self, writes: list[Write]) -> list[Guard]:
        """Return the guards but for those on numbers that vary, and on what is only overwritten."""
        written = {write.variables.guards.get((ENTRY, write.key)) for write in writes}
        dropped = {*self.walk.stand_ins, *(written & self.walk.only_stored)}
        return [guard for guard in self.walk.guards if guard not in dropped]


RUN = Watch.run.__code__  # whose frame is where the watched ones end


def _resume(profiler: Any) -> None:
    if hasattr(profiler, "enable"):  # cProfile's is no function
        profiler.enable()
    else:
        sys.setprofile(profiler)


def gradient_of(tensor: Tensor) -> Tensor | None:
    gradient: Tensor | None = TENSOR.grad.__get__(tensor) if tensor.is_leaf else None
    return gradient


def culprit(frame: FrameType | None) -> str:
    """Return the innermost function on the stack that is neither torch's nor the backend's."""
    while frame and ((scope := scope_of(frame)) is None or scope.is_trusted):
        frame = frame.f_back
    return frame.f_code.co_qualname if frame else ""


@lru_cache(1024)
def _widened(scope: Scope, name: str) -> Scope:
    return replace(scope, attributes=scope.attributes | {name})


def _given(frame: FrameType, result: Any) -> list[Any]:
    """Return what a function hands back: its result, and the objects that it may have filled."""
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    return [result, *map(frame.f_locals.get, names)]


def _changed_keys(now: dict[Any, Any], before: dict[Any, Any]) -> list[Any]:
    changed = [key for key, value in dict.items(now) if before.get(key, ABSENT) is not value]
    changed += (key for key in before if key not in now)
    return [key for key in changed if not (isinstance(key, str) and key.startswith("__"))]


def is_same(held: Any, before: Any) -> bool:
    if isinstance(held, np.ndarray):
        return bool(held.shape == before.shape and held.tobytes() == before.tobytes())
    if isinstance(held, set | frozenset):
        return bool(held == before)
    return len(held) == len(before) and all(a is b for a, b in zip(held, before, strict=True))


def _refill(held: Any, before: Any) -> None:
    if isinstance(held, np.ndarray):
        held[...] = before
    else:
        held.clear()
        held.update(before) if isinstance(held, set) else held.extend(before)


def _restore_attribute(guard: Guard) -> None:
    _restore(guard.watched.held, guard.key, guard.expected)


def _restore(owner: Any, name: str, value: Any) -> None:
    delattr(owner, name) if value is ABSENT else setattr(owner, name, value)
