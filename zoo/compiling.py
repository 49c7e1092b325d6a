"""Compiling a function with numba, wherever zoo is installed."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, with the machine code kept on disk for the next start.

    numba keeps it beside the source, or else in the user's cache folder. If it can write to
    neither, as in some containers, each process compiles for itself.
    """

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, njit(cache=True, **options)(function))
        except RuntimeError:
            return cast(Function, njit(**options)(function))

    return decorate
