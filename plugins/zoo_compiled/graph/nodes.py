"""The nodes of a graph. Each reads and writes views, and gives the calls that do its work."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from zoo_compiled.graph.views import Memory, View
from zoo_compiled.machine.kernels import Call
from zoo_compiled.machine.nests import COSTS, REDUCTIONS, WRITES, Nest, Step
from zoo_compiled.machine.values import Value

ACCESS_WORK = 3  # a load or a store takes as long as this many multiplications


EVERY_PART = -1  # each part does all the work, on a copy of its own


class Split(NamedTuple):
    """How a node's work is cut into parts for threads. It never depends on how many there are."""

    axis: int  # or EVERY_PART
    parts: int
    by_rows: bool = False  # True if the parts are a batch's shards


class Node(ABC):
    """All its views have the node's `shape`, with a stride of 0 along axes that they lack."""

    shape: tuple[int, ...]
    reads: list[View]
    writes: list[View]
    work: int  # in multiplications
    split: Split | None = None

    def __init__(self) -> None:
        # Where it sums along the axis that is cut, each part writes this many bytes further on.
        self.partial: dict[Memory, int] = {}

    def can_split(self, axis: int) -> bool:
        return True

    def reduction(self, written: View) -> str:
        """Return how it combines the values along an axis that `written` lacks."""
        return "sum"

    def redirect(self, old: View, new: View) -> None:
        """Write `new` in place of `old`."""
        self.writes = [new if view == old else view for view in self.writes]

    def part(self, index: int) -> list[Call]:
        """Return the calls for one of its parts."""
        if not self.split:
            return self.calls(self.reads, self.writes)
        axis, parts, _ = self.split

        def own(view: View) -> View:
            if axis != EVERY_PART:
                size = self.shape[axis]
                view = view.narrow(axis, size * index // parts, size * (index + 1) // parts)
            memory = view.memory
            step = memory.size // memory.copies if memory.copies else self.partial.get(memory)
            return view._replace(offset=view.offset + index * step) if step else view

        return self.calls(list(map(own, self.reads)), list(map(own, self.writes)))

    @abstractmethod
    def calls(self, reads: list[View], writes: list[View]) -> list[Call]: ...


class Loop(Node):
    """Elementwise steps and reductions. The `detail` of a load or a write is its view."""

    def __init__(self, shape: tuple[int, ...], steps: Sequence[Step], flag: View | None) -> None:
        """A bad index sets `flag`."""
        super().__init__()
        self.shape, self.steps, self.flag = shape, list(steps), flag
        self.reads = list(dict.fromkeys(step.detail for step in steps if step.op == "load"))
        self.writes = list(dict.fromkeys(step.detail for step in steps if step.op in WRITES))
        costs = (ACCESS_WORK if step.is_access else COSTS.get(step.op, 1) for step in steps)
        self.work = math.prod(shape) * sum(costs)

    @classmethod
    def writing(
        cls, op: str, out: View, *inputs: Value, shape: Sequence[int], flag: View | None = None
    ) -> Self:
        """Return the loop over `shape` that applies one of the WRITES. All views broadcast to it.

        Its axes are in the order of their sizes, so that it can fuse with a transposed loop.
        """
        shape = tuple(shape)
        out = out.broadcast(shape)
        order = [axis for axis, size in enumerate(shape) if size != 1]
        order.sort(key=lambda axis: (-shape[axis], -(out.strides[axis] or math.inf)))
        steps: list[Step] = []
        places: dict[Value, int] = {}

        def place(value: Value) -> int:
            if value not in places:
                detail = value.detail
                if value.op == "load":
                    detail = detail.broadcast(shape).axes(order)
                steps.append(Step(value.op, value.dtype, tuple(map(place, value.inputs)), detail))
                places[value] = len(steps) - 1
            return places[value]

        out = out.axes(order)
        if op in REDUCTIONS and all(out.strides):  # each of its sums has one term
            op = "store"
        steps.append(Step(op, out.dtype, tuple(map(place, inputs)), out))
        return cls(tuple(shape[axis] for axis in order), steps, flag)

    def can_split(self, axis: int) -> bool:
        return all(view.strides[axis] or not view.reach for view in self.writes)

    def reduction(self, written: View) -> str:
        return next(step.op for step in self.steps if step.op in WRITES and step.detail == written)

    def redirect(self, old: View, new: View) -> None:
        super().redirect(old, new)
        self.steps = [
            step._replace(detail=new) if step.op in WRITES and step.detail == old else step
            for step in self.steps
        ]

    def calls(self, reads: list[View], writes: list[View]) -> list[Call]:
        parts = dict(zip([*self.reads, *self.writes], [*reads, *writes], strict=True))
        arrays = {view: index for index, view in enumerate(parts)}
        steps = tuple(
            Step(step.op, step.dtype, step.inputs, arrays[step.detail]) if step.is_access else step
            for step in self.steps
        )
        nest = Nest(writes[0].shape, tuple(view.strides for view in parts.values()), steps)
        return [Call(nest, [*parts.values(), *filter(None, [self.flag])])]


def load(view: View) -> Value:
    return Value("load", view.dtype, detail=view)


class ByRows(Node):
    """Kernels that work on any range of the first axis. A view's other axes are in its `reach`."""

    def __init__(
        self, reads: list[View], writes: list[View], work: int, calls: Callable[..., list[Call]]
    ) -> None:
        """`calls` gets a part's views, with those that are read first."""
        super().__init__()
        self.shape, self.reads, self.writes = writes[0].shape, reads, writes
        self.work, self._calls = work, calls

    def can_split(self, axis: int) -> bool:
        return axis == 0

    def calls(self, reads: list[View], writes: list[View]) -> list[Call]:
        return self._calls(*reads, *writes)


class TorchCall(Node):
    """An operator that has no kernel, or that draws from torch's generator. Python calls it."""

    shape, work = (), 0

    def __init__(
        self,
        reads: list[View],
        writes: list[View],
        bind: Callable[[], Callable[[], Any]],
        is_random: bool,
    ) -> None:
        """`bind` returns the call, once the memory of its views has owners."""
        super().__init__()
        self.reads, self.writes, self.bind, self.is_random = reads, writes, bind, is_random

    def can_split(self, axis: int) -> bool:
        return False

    def calls(self, reads: list[View], writes: list[View]) -> list[Call]:
        return []
