"""Collects the nodes of a graph, as torch's operators are lowered one by one."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from zoo_compiled.graph.nodes import Loop, Node, load
from zoo_compiled.graph.views import Memory, View
from zoo_compiled.machine.values import Value, literal


class Unsupported(Exception):
    """An operator has no kernel for these arguments, so torch will run it."""


def view_of(tensor: Tensor, memory: Memory) -> View:
    size, dtype = tensor.element_size(), str(tensor.dtype).removeprefix("torch.")
    strides = tuple([stride * size for stride in tensor.stride()])
    return View(memory, dtype, int(tensor.storage_offset()) * size, tuple(tensor.shape), strides)


def constant(tensor: Tensor) -> View:
    storage = tensor.untyped_storage()
    return view_of(tensor, Memory(storage.nbytes(), storage))


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.versions: Counter[Memory] = Counter()  # how often each block has been written
        self.copies: dict[tuple[View, int], View] = {}  # with contiguous rows, by view and version
        self.bad_index = torch.zeros(16, dtype=torch.int32)
        self._flag = constant(self.bad_index)
        self.checks_indices = False

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        for view in node.writes:
            self.versions[view.memory] += 1
            view.memory.has_zeros = False

    def write(self, op: str, out: View, *inputs: Value, shape: Sequence[int]) -> None:
        flag = self._flag if self.checks_indices else None
        self.add(Loop.writing(op, out, *inputs, shape=shape, flag=flag))

    def store(self, out: View, value: Value | float) -> View:
        value = value.to(out.dtype) if isinstance(value, Value) else literal(value, out.dtype)
        self.write("store", out, value, shape=out.shape)
        return out

    def stored(self, value: Value, shape: Sequence[int]) -> Value:
        """Return the value from a temporary, so that it is computed just once for each element."""
        return load(self.store(View.new(shape, value.dtype), value))

    def reduced(self, op: str, value: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
        """Return the "sum", "max" or "min" over these axes of `shape`, which keep a size of 1."""
        out = View.new(
            [1 if axis in axes else size for axis, size in enumerate(shape)], value.dtype
        )
        self.write(op, out, value, shape=shape)
        return load(out)

    def checked(self, index: Value, size: int) -> Value:
        """Return an index that is safe to use. One that is out of range fails the replay."""
        self.checks_indices = True
        return Value("index", index.dtype, index, detail=size)

    def positions(self, shape: Sequence[int], axis: int) -> Value:
        """Return each element's index along an axis."""
        order = [0 if each == axis else None for each in range(len(shape))]
        return load(constant(torch.arange(shape[axis])).axes(order))
