"""Blocks of memory, and the strided views through which a graph's nodes read and write them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from zoo_compiled.machine.values import FLOAT32, ITEM_SIZES

LARGEST_ITEM = 16  # bytes, of a dtype that only torch works on


@dataclass(eq=False)
class Memory:
    """With neither an `owner` nor a `slot`, it holds an intermediate result."""

    size: int  # in bytes, as all offsets and strides here are
    owner: Any = None  # the torch storage that holds it from one replay to the next
    slot: int = 0  # if not 0, its address is new in each replay, and a program finds it there
    copies: int = 0  # if not 0, each shard has a copy of its own, and `size` counts them all
    has_zeros: bool = False  # True if about half of it is 0, as after a ReLU

    @property
    def is_temporary(self) -> bool:
        return self.owner is None and not self.slot


class View(NamedTuple):
    memory: Memory
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    reach: tuple[tuple[int, int], ...] = ()  # the size and stride of axes that an index runs over

    @classmethod
    def new(cls, shape: Sequence[int], dtype: str = FLOAT32) -> Self:
        """Return a contiguous view of a new temporary block."""
        size, strides = ITEM_SIZES[dtype], []
        for extent in reversed(shape):
            strides.append(size)
            size *= extent
        return cls(Memory(size), dtype, 0, tuple(shape), tuple(reversed(strides)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Self:
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == ITEM_SIZES[self.dtype]

    def axes(self, order: Sequence[int | None]) -> Self:
        """Return these axes in this order. None adds an axis of size 1."""
        shape = tuple([1 if axis is None else self.shape[axis] for axis in order])
        strides = tuple([0 if axis is None else self.strides[axis] for axis in order])
        return type(self)(self.memory, self.dtype, self.offset, shape, strides, self.reach)

    def broadcast(self, shape: tuple[int, ...]) -> Self:
        pairs = zip(self.shape, self.strides, strict=True)
        strides = [0] * len(shape) + [stride if size > 1 else 0 for size, stride in pairs]
        strides = strides[len(self.shape) :]
        return type(self)(self.memory, self.dtype, self.offset, shape, tuple(strides), self.reach)

    def narrow(self, axis: int, start: int, stop: int) -> Self:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        offset = self.offset + start * self.strides[axis]
        return type(self)(self.memory, self.dtype, offset, shape, self.strides, self.reach)

    def indexed(self, axis: int, shape: tuple[int, ...]) -> Self:
        """Return the view for a loop over `shape`, in which an index stands for this axis."""
        strides = (*self.strides[:axis], 0, *self.strides[axis + 1 :])
        reach = ((self.shape[axis], self.strides[axis]),)
        return self._replace(shape=shape, strides=strides, reach=reach)

    def by_rows(self, shape: tuple[int, ...]) -> Self:
        """Return the view for a node of this shape, with which it shares only the first axis."""
        reach = tuple(zip(self.shape[1:], self.strides[1:], strict=True))
        strides = self.strides[0], *[0] * (len(shape) - 1)
        return self._replace(shape=shape, strides=strides, reach=reach)

    def extent(self, below: float = math.inf) -> int:
        """Return the bytes from its first element to past its last, along strides under `below`."""
        extent = ITEM_SIZES.get(self.dtype, LARGEST_ITEM)
        for size, stride in (*zip(self.shape, self.strides, strict=True), *self.reach):
            if stride < below:
                extent += (size - 1) * stride
        return extent

    def may_overlap(self, other: Self) -> bool:
        """Both view one block. It knows that ranges, and ranges of columns, can lie apart."""
        if (
            self.offset >= other.offset + other.extent()
            or other.offset >= self.offset + self.extent()
        ):
            return False
        if self.offset == other.offset or self.reach or other.reach:
            return True
        strides = [*self.strides, *other.strides]
        for row in set(strides) - {0}:
            if all(stride < row or not stride % row for stride in strides):
                (first, end), (other_first, other_end) = sorted(
                    (each.offset % row, each.offset % row + each.extent(row))
                    for each in (self, other)
                )
                if end <= other_first and other_end <= row + first:
                    return False
        return True

    def period(self, axis: int) -> int:
        """Return the bytes after which this axis' index repeats in the block, or 0 if unknown.

        Where two views have one period, equal fractions of their axes cover the same bytes.
        """
        step = self.strides[axis]
        period = step * self.shape[axis]
        if not period or self.offset % period + self.extent(step) > step:
            return 0
        others = [*zip(self.shape, self.strides, strict=True), *self.reach]
        del others[axis]
        crosses = any(size > 1 and stride >= step and stride % period for size, stride in others)
        return 0 if crosses else period
