"""Kernels: compiled functions whose calls are recorded once, and then replayed many times.

A kernel returns nothing and allocates nothing. It takes arrays, ints and floats, as annotated with
the types below, and writes its results into some of the arrays. It checks no index.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Generic, ParamSpec

import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

import zoo
from zoo_compiled.intrinsics import unpack

Floats = NDArray[np.float32]
Vector = Annotated[Floats, types.Array(types.float32, 1, "C")]
Matrix = Annotated[Floats, types.Array(types.float32, 2, "C")]
Strided = Annotated[Floats, types.Array(types.float32, 2, "A")]  # any view of a matrix
Indices = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C")]
IndexMatrix = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C")]
MaskMatrix = Annotated[NDArray[np.bool_], types.Array(types.boolean, 2, "C")]
SCALARS = {int: types.int64, float: types.float32}

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning, so that a run
# that diverges is still noticed.
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"},
    "error_model": "numpy",
    "_nrt": False,
    # A callee is optimised once alone and again within its caller, and the two round differently.
    # Unless it is inlined, the process that compiles runs the first, and later ones the second.
    "forceinline": True,
}
CACHE_LINE, MARGIN = 64, 1024  # bytes
# A plain number would widen the arithmetic to float64.
ZERO, HALF, ONE, TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)

P = ParamSpec("P")


def zeros(*shape: int) -> Floats:
    """Return an array that starts on a cache line, so that vector loads do not straddle two.

    It has a margin on both sides. On arrays that lie close together a compiled loop is not
    vectorised, and rounds differently, so results would depend on the allocator.
    """
    size = int(np.prod(shape))
    memory = np.zeros(size + (CACHE_LINE + 2 * MARGIN) // 4, np.float32)
    start = (MARGIN + -memory.ctypes.data % CACHE_LINE) // 4
    return memory[start : start + size].reshape(shape)


def flat(matrix: Floats) -> Floats:
    """Return a contiguous array as a vector with the same memory."""
    assert matrix.flags.c_contiguous
    return matrix.reshape(-1)


@dataclass(frozen=True)
class Call:
    """A kernel's address followed by its arguments, and the arrays that those point to."""

    words: list[int]
    arguments: tuple[Any, ...]


class Kernel(Generic[P]):
    """Decorates a function. Calling the result gives a `Call`, which a `Program` can run."""

    def __init__(self, function: Callable[P, object], kinds: Sequence[Any] = ()) -> None:
        """With `kinds`, which are numba's types of its arguments, it is a numba function."""
        self._name, body = function.__qualname__, function
        if not kinds:
            hints = inspect.get_annotations(function)
            del hints["return"]
            kinds = [SCALARS.get(hint) or hint.__metadata__[0] for hint in hints.values()]
            body = register_jitable(**OPTIONS)(function)
        self._types, layout = kinds, types.Tuple(kinds)

        def entry(address: int) -> None:
            body(*unpack(address, layout))  # type: ignore[call-arg]

        entry.__qualname__ = f"{function.__module__}.{self._name}"  # which names its cache files
        self._entry: Any = zoo.compiled(no_cpython_wrapper=True, **OPTIONS)(entry)

    @cached_property
    def address(self) -> int:
        """Compile the kernel or load it from the cache, and return where it is as a C function."""
        signature = types.void(types.int64)
        self._entry.compile(signature)
        wrapper: Any = types.CompileResultWAP(self._entry.overloads[signature.args])
        return int(wrapper.address)

    def __call__(self, *arguments: P.args, **unused: P.kwargs) -> Call:
        words = [self.address]
        for value, kind in zip(arguments, self._types, strict=True):
            words += self._packed(value, kind)
        return Call(words, arguments)

    def _packed(self, value: Any, kind: Any) -> list[int]:
        if kind == types.int64:
            return [int(value)]
        if kind == types.float32:
            return [int(np.float32(value).view(np.int32))]
        fits = value.ndim == kind.ndim and value.dtype == str(kind.dtype)
        if not fits or (kind.layout == "C" and not value.flags.c_contiguous):
            raise TypeError(f"{self._name} takes an {kind}, and got {value.dtype} {value.shape}")
        return [value.ctypes.data, *value.shape, *value.strides]
