"""Kernels: functions that numba compiles, and that a program calls through their addresses.

A kernel returns nothing and allocates nothing. It takes arrays and ints, as annotated with the
types below, and writes its results into some of the arrays. It checks no index.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

import zoo
from zoo_compiled.machine.intrinsics import unpack
from zoo_compiled.machine.nests import Nest

Floats = NDArray[np.float32]
Matrix = Annotated[Floats, types.Array(types.float32, 2, "A")]
Indices = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C")]

OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    # A callee is optimised once alone and again within its caller, and the two round differently.
    # Unless it is inlined, the process that compiles runs the first, and later ones the second.
    "forceinline": True,
}
CACHE_LINE = 64  # bytes


def aligned(size: int) -> NDArray[np.uint8]:
    """Return zero bytes that start on a cache line, so that vector loads do not straddle two."""
    memory = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


class Call(NamedTuple):
    """A function and its arguments. Those that are not ints are arrays, which give addresses."""

    function: int | Nest
    words: list[Any]


class Kernel:
    """Decorates a function. Calling the result gives a `Call`, which a `Program` can run.

    An array may be any object with a `shape` and `strides`, whose place is chosen later.
    """

    def __init__(self, function: Callable[..., object], kinds: Sequence[Any] = ()) -> None:
        """With `kinds`, which are numba's types of its arguments, it is a numba function."""
        body = function
        if not kinds:
            hints = inspect.get_annotations(function)
            del hints["return"]
            kinds = [
                types.int64 if hint is int else hint.__metadata__[0] for hint in hints.values()
            ]
            body = register_jitable(**OPTIONS)(function)
        layout = types.Tuple(kinds)

        def entry(address: int) -> None:
            body(*unpack(address, layout))

        entry.__qualname__ = f"{function.__module__}.{function.__qualname__}"  # names cache files
        self._entry: Any = zoo.compiled(no_cpython_wrapper=True, **OPTIONS)(entry)

    @cached_property
    def address(self) -> int:
        """Compile the kernel or load it from the cache, and return where it is as a C function."""
        signature = types.void(types.int64)
        self._entry.compile(signature)
        wrapper: Any = types.CompileResultWAP(self._entry.overloads[signature.args])
        return int(wrapper.address)

    def __call__(self, *arguments: Any) -> Call:
        words = []
        for each in arguments:
            words += [each] if isinstance(each, int) else [each, *each.shape, *each.strides]
        return Call(self.address, words)
