"""Holds a buffer's images, with each distinct frame once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import zoo
from zoo.nn import channels_last, require_memory

Array = NDArray[Any]
Bytes = NDArray[np.uint8]
Slots = NDArray[np.int32]

NO_ROWS = np.empty(0, np.int64)
CHUNK = 256  # rows, all of whose frames must fit in case none is known
TABLE_BITS = 20
SPARE = 1.1  # frames for each row, as an episode has one more observation than steps


def _frame_axis(shape: Sequence[int]) -> int | None:
    """Return the axis along which an image may stack frames. A wrong one only costs memory."""
    if len(shape) == 3 and channels_last(shape):
        return None if shape[2] in (1, 3) else 2
    return 0 if len(shape) > 2 else None


@zoo.compiled()
def _hash(frame: Bytes) -> int:
    value = np.uint64(0)
    for word in frame[: len(frame) // 8 * 8].view(np.uint64):
        value = (value ^ (value >> np.uint64(32)) ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return int(value >> np.uint64(64 - TABLE_BITS))


@zoo.compiled()
def _are_equal(first: Bytes, second: Bytes) -> bool:
    difference = np.uint8(0)
    for i in range(len(first)):
        difference |= first[i] ^ second[i]
    return bool(difference == 0)


@zoo.compiled()
def _copy(source: Bytes, target: Bytes) -> None:
    for i in range(len(source)):  # an assignment of slices takes seconds to compile
        target[i] = source[i]


@zoo.compiled()
def _replace(
    slots: Slots, new: Bytes, frames: Bytes, uses: Slots, table: Slots, free: Slots, count: int
) -> int:
    """Release `slots`, and point them to the `new` frames. Return the new `count` of `free`."""
    for i in range(len(new)):
        old = slots[i]
        if old >= 0:
            uses[old] -= 1
            if not uses[old]:
                free[count] = old
                count += 1
        entry = _hash(new[i])
        if not (uses[table[entry]] and _are_equal(frames[table[entry]], new[i])):
            count -= 1
            table[entry] = free[count]
            _copy(new[i], frames[table[entry]])
        slots[i] = table[entry]
        uses[slots[i]] += 1
    return count


class FrameStore:
    """The columns of a ring buffer that hold images of one shape and type.

    Consecutive observations share frames, as do a step's observation and its next one. Frames are
    matched by their contents, so it does not matter who stacked them or in what order rows come.
    Frames stay on the host, as they would fill a GPU.
    """

    def __init__(self, capacity: int, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
        self.layout = tuple(shape), dtype
        self._capacity, self._dtype, self._axis = capacity, dtype, _frame_axis(shape)
        self._shape = self._by_frame(np.empty((0, *shape), dtype)).shape[1:]
        self.slots: dict[str, Slots] = {}  # for each column, [row, frame], and -1 while unused
        frame_bytes = dtype.itemsize * int(np.prod(self._shape[1:]))
        self._frames: Bytes = np.empty((0, frame_bytes), np.uint8)
        self._uses: Slots = np.empty(0, np.int32)
        self._free, self._free_count = np.empty(0, np.int32), 0  # a stack of slots
        self._table = np.zeros(2**TABLE_BITS, np.int32)  # by hash, the latest such frame's slot

    def put(self, name: str, indices: Array, images: Array) -> None:
        if name not in self.slots:
            self.slots[name] = np.full((self._capacity, self._shape[0]), -1, np.int32)
        for start in range(0, len(images), CHUNK):
            self._put(name, indices[start : start + CHUNK], images[start : start + CHUNK])

    def _put(self, name: str, indices: Array, images: Array) -> None:
        new = np.ascontiguousarray(self._by_frame(images)).view(np.uint8)
        new = new.reshape(-1, self._frames.shape[1])
        if self._free_count < len(new):
            self._grow(len(new))
        slots = self.slots[name][indices]
        tables = self._frames, self._uses, self._table, self._free
        self._free_count = _replace(slots.reshape(-1), new, *tables, self._free_count)
        self.slots[name][indices] = slots

    def take(self, name: str, indices: Array) -> Array:
        frames = self._frames.take(self.slots[name][indices], 0).view(self._dtype)
        frames = frames.reshape(len(indices), *self._shape)
        return frames[:, 0] if self._axis is None else np.moveaxis(frames, 1, self._axis + 1)

    def _by_frame(self, images: Array) -> Array:
        return images[:, None] if self._axis is None else np.moveaxis(images, self._axis + 1, 1)

    def _grow(self, extra: int) -> None:
        """Make room for `extra` more frames. Memory is only taken up once it is written to."""
        old, frame_bytes = self._frames, self._frames.shape[1]
        size = int(max(SPARE * self._capacity, 1.25 * len(old))) + extra
        what = f"A buffer of {self._capacity:,} rows"
        require_memory(size * frame_bytes, what, allocated=old.nbytes)
        self._frames = np.empty((size, frame_bytes), np.uint8)
        self._frames[: len(old)] = old
        self._count_uses()

    def _count_uses(self) -> None:
        size = len(self._frames)
        self._uses = np.zeros(size, np.int32)
        for slots in self.slots.values():
            self._uses += np.bincount(slots[slots >= 0], minlength=size)
        unused = np.flatnonzero(self._uses == 0)[::-1]
        self._free, self._free_count = np.zeros(size, np.int32), len(unused)
        self._free[: len(unused)] = unused

    def state_dict(self, rows: int) -> dict[str, Any]:
        slots = {name: each[:rows] for name, each in self.slots.items()}
        frames = self._frames[: 1 + max(each.max(initial=-1) for each in slots.values())]
        return {"frames": frames, "slots": slots, "blank": self.take(next(iter(slots)), NO_ROWS)}

    @classmethod
    def from_state(cls, capacity: int, state: Mapping[str, Any]) -> "FrameStore":
        store = cls(capacity, state["blank"].shape[1:], state["blank"].dtype)
        frames = np.ascontiguousarray(state["frames"], np.uint8)
        store._frames = frames.reshape(len(frames), store._frames.shape[1])
        for name, slots in state["slots"].items():
            if not 0 <= slots.min() <= slots.max() < len(frames):  # the kernel checks no index
                raise ValueError("a row of the buffer has a frame that is not stored")
            store.slots[name] = np.full((capacity, store._shape[0]), -1, np.int32)
            store.slots[name][: len(slots)] = slots
        store._count_uses()
        return store
