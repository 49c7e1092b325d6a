"""Watches a method's Python while it is recorded, as a profiler that sees each call begin."""

import builtins
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from torch import Generator, Tensor

from zoo_compiled.guards.kinds import name_of
from zoo_compiled.guards.patches import TENSOR, patched
from zoo_compiled.guards.scopes import BY_NO_NAME, Scope, scope_of
from zoo_compiled.guards.walking import Walk
from zoo_compiled.refusals import Refusal

_one_at_a_time = threading.RLock()  # as the patches hold for the whole process


class Watch:
    """As a context manager, it pauses the watching."""

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.refusal: Refusal | None = None
        self.place = ""  # the function that ran when it refused
        self.catches = False  # True if the code has a handler for exceptions
        self.has_items = False
        self.gradients: dict[int, Tensor | None] = {}  # what each old tensor had, by its identity
        self.resets: dict[int, bool] = {}  # whether its `grad` was set before it was read
        self.losses: list[Tensor] = []  # on which `backward` was called
        self._thread, self._pauses = threading.get_ident(), 1
        self._import: FrameType | None = None

    def run(self, method: Callable[..., Any], arguments: tuple[Any, ...], roots: list[Any]) -> Any:
        """`roots` has the arguments that are old objects."""
        walk, previous = self.walk, sys.getprofile()
        with _one_at_a_time:
            walk.class_namespace(Tensor)  # as they are without the patches
            walk.namespace(vars(builtins))
            walk.follow([walk.watch(roots).held, walk.watch(method).held], BY_NO_NAME)
            with patched(self):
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
        if event in ("c_return", "c_exception"):
            return
        if event == "c_call" and argument is not print and type(argument.__self__) is not Generator:
            return
        self._pauses += 1
        try:
            self._see(frame, event, argument)
        finally:
            self._pauses -= 1

    def _see(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._import:
            self._import = None if event == "return" and frame is self._import else self._import
        elif event == "call" and frame.f_code.co_filename.startswith("<frozen importlib"):
            self._import = frame
        elif not (scope := scope_of(frame)):
            return
        elif event == "c_call":
            self.refuse(f"it calls {name_of(argument)}")
        elif event == "call":
            code, self.catches = frame.f_code, self.catches or scope.catches
            if code.co_freevars and not (scope.is_trusted or self.walk.knows(code)):
                self.refuse("it calls a function whose closure cannot be followed")
            self.walk.call(code)
            self._follow(frame, scope, [*frame.f_locals.values()])
        elif caller := _watched(frame.f_back):  # which gets the result, and what this has filled
            names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
            self._follow(*caller, [argument, *map(frame.f_locals.get, names)])

    def _follow(self, frame: FrameType, scope: Scope, values: list[Any]) -> None:
        try:
            self.walk.enter(frame, scope, values)
        except Refusal as refusal:
            self.refuse(str(refusal))
        finally:
            for tensor in self.walk.tensors[len(self.gradients) :]:
                self.gradients[id(tensor)] = gradient_of(tensor)

    def is_watching(self) -> bool:
        return not (self._pauses or self._import) and threading.get_ident() == self._thread

    def refuse(self, reason: str) -> NoReturn:
        with self:
            if not self.refusal:
                self.refusal, self.place = Refusal(reason), culprit(sys._getframe())
        raise self.refusal

    def see_name(self, owner: object, name: str, is_stored: bool) -> None:
        with self:
            if (caller := _watched(sys._getframe())) and isinstance(name, str):
                self._follow(caller[0], _widened(caller[1], name, is_stored), [owner])

    def see_gradient(self, tensor: Tensor, is_set: bool) -> None:
        self.resets.setdefault(id(tensor), is_set)

    def see_backward(self, loss: Tensor) -> None:
        self.losses.append(loss)

    def see_item(self) -> None:
        self.has_items = True

    def is_old(self, value: object) -> bool:
        return id(value) in self.walk.old


def _watched(frame: FrameType | None) -> tuple[FrameType, Scope] | None:
    """Return the first of a frame and its callers that belongs to the recorded method."""
    while frame and frame.f_code is not Watch.run.__code__:
        if scope := scope_of(frame):
            return frame, scope
        frame = frame.f_back
    return None


def culprit(frame: FrameType | None) -> str:
    """Return the innermost function on the stack that is neither a library's nor the backend's."""
    advice = ""
    while (found := _watched(frame)) and found[1].is_trusted:
        if found[0].f_globals.get("__name__") == "torch.distributions.distribution":
            advice = ", where a distribution of torch needs validate_args=False"
        frame = found[0].f_back
    if not found:
        return ""
    code = found[0].f_code
    return f"{code.co_qualname} ({Path(code.co_filename).name}:{found[0].f_lineno}){advice}"


@lru_cache(1024)
def _widened(scope: Scope, name: str, is_stored: bool) -> Scope:
    if is_stored:
        return replace(scope, stored=scope.stored | {name})
    return replace(scope, attributes=scope.attributes | {name}, probed=frozenset([name]))


def _resume(profiler: Any) -> None:
    if hasattr(profiler, "enable"):  # cProfile's is no function
        profiler.enable()
    else:
        sys.setprofile(profiler)


def gradient_of(tensor: Tensor) -> Tensor | None:
    gradient: Tensor | None = TENSOR.grad.__get__(tensor) if tensor.is_leaf else None
    return gradient
