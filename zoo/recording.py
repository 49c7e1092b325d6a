"""Marks the methods that a backend may record once, and then replay without running their Python.

With no backend, everything here is a plain call. docs/speed.md says what can be recorded.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

__all__ = [
    "Recorder",
    "Varying",
    "after_steps",
    "computed",
    "defer",
    "for_each",
    "is_recorded",
    "is_recording",
    "recorded",
    "recorder",
    "unchanged",
]

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
EnvStep = Callable[[slice], partial[Any]]  # an env's `compiled_step`


class Recorder(ABC):
    """A backend's side of `recorded`. It is at work while the variable `recorder` holds it."""

    is_recording = False

    @abstractmethod
    def call(self, method: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Return what `method(*arguments)` would, and leave the same effects."""

    @abstractmethod
    def defer(self, method: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        """Add a call to the recording in progress, to be made after each replay."""

    def call_each(self, method: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        """Make a `call` for each batch in the second of the `arguments`, as `for_each` says."""
        owner, batches, *others = arguments
        for batch in _unstacked(batches):
            self.call(method, (owner, batch, *others))

    def call_as_step(
        self, method: Callable[..., T], arguments: tuple[Any, ...], t: int, steps: int
    ) -> T:
        """Make a `call` that is step `t` of a rollout, whose pass may serve `call_after_steps`."""
        return self.call(method, arguments)

    def call_after_steps(self, method: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Make a `call` on columns that hold the latest steps' columns of the same names, in order.

        The weights are still those of the steps, so what the steps computed may be used again.
        """
        return self.call(method, arguments)

    def is_pure(self, method: Callable[..., object], arguments: tuple[Any, ...]) -> bool:
        """Return True if the method is known to draw nothing and change nothing. It is not run."""
        return False

    def play(
        self,
        method: Callable[..., Any],
        arguments: tuple[Any, ...],
        env_step: EnvStep,
        results: Sequence[NDArray[Any]],
        is_kept: bool,
    ) -> "list[Tensor] | None":
        """Alternate a recorded method with an env's compiled step, or return None if it cannot.

        The method's arguments are its object, an actor, a dict of observations and noise. Those
        are [time, env, ...], as are the `results` that the env writes, and it gets one time at
        once. Return its tensors, which begin with the env's actions, as [time, env, ...]. With
        `is_kept`, the steps count as those of `call_as_step`.
        """
        return None


class Varying(ABC):
    """Stands for a number that changes from one replay to the next, while a method is recorded."""

    __slots__ = ()

    @abstractmethod
    def apply(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Return the stand-in for `function(*arguments)`, of which this is one."""


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def recorded(method: F) -> F:
    """Let a backend replay this method. It takes tensors and numbers, and dicts of them.

    The tensors that it takes and returns have no gradients.
    """

    @wraps(method)
    def replayed(*arguments: Any, **named: Any) -> Any:
        current = recorder.get()
        if current is None or named or current.is_recording:
            return method(*arguments, **named)
        return current.call(method, arguments)

    vars(replayed)["recorded_as"] = replayed  # which a wrapper that copies it will not equal
    return cast(F, replayed)


def is_recorded(function: object) -> bool:
    return function is not None and getattr(function, "recorded_as", None) is function


def for_each(method: Any, batches: "dict[str, Tensor]", *others: Any) -> None:
    """Call a bound, recorded method on each of `batches`, whose columns are [batch, row, ...].

    That is quicker than a loop, as a backend knows that no other code runs in between.
    """
    current = recorder.get()
    if current and not current.is_recording and is_recorded(getattr(method, "__func__", None)):
        current.call_each(method.__wrapped__, (method.__self__, batches, *others))
    else:
        for batch in _unstacked(batches):
            method(batch, *others)


def after_steps(method: Any, *arguments: Any) -> None:
    """Call a bound, recorded method, as `Recorder.call_after_steps` says."""
    current = recorder.get()
    if current and not current.is_recording and is_recorded(getattr(method, "__func__", None)):
        current.call_after_steps(method.__wrapped__, (method.__self__, *arguments))
    else:
        method(*arguments)


def _unstacked(batches: "dict[str, Tensor]") -> "Iterator[dict[str, Tensor]]":
    for columns in zip(*batches.values(), strict=True):
        yield dict(zip(batches, columns, strict=True))


def is_recording() -> bool:
    current = recorder.get()
    return current is not None and current.is_recording


def defer(method: Callable[..., object], *arguments: Any) -> None:
    """Call a bound method that cannot be recorded, such as one that logs, by the end of this one.

    The recorded code may not read its object. A tensor with no axes may arrive as a number.
    """
    current = recorder.get()
    if current is not None and current.is_recording:
        current.defer(method, arguments)
    else:
        method(*arguments)


def computed(function: Callable[..., T], *numbers: Any) -> T:
    """Return `function(*numbers)`, and call it again in each replay. It depends on nothing else."""
    for number in numbers:
        if issubclass(type(number), Varying):
            return cast(T, number.apply(function, numbers))
    return function(*numbers)


def unchanged(owner: object, *methods: Callable[..., Any]) -> bool:
    """Return True if these functions are still `owner`'s methods, so a shortcut may skip them."""
    return all(getattr(getattr(owner, each.__name__), "__func__", 0) is each for each in methods)
