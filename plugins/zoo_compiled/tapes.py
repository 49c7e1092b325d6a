"""Keeps the costly results of a rollout's steps, so that its update need not compute them again."""

from collections.abc import Mapping, Sequence

import torch

from zoo_compiled.graph.nodes import Node, TorchCall
from zoo_compiled.graph.views import View
from zoo_compiled.machine.kernels import aligned


class Tape:
    """A block for each named result, in which the steps' rows follow each other."""

    def __init__(self, results: Mapping[int, View], steps: int) -> None:
        sizes = {name: view.memory.size for name, view in results.items()}
        self.steps, self.written = steps, 0
        self._blocks = {name: aligned(steps * size) for name, size in sizes.items()}
        starts = [(self._blocks[name].ctypes.data, size) for name, size in sizes.items()]
        self.addresses = [[start + t * size for start, size in starts] for t in range(steps)]

    def substitute(
        self, results: Mapping[int, View], nodes: Sequence[Node]
    ) -> tuple[list[Node], list[View]]:
        """Return the nodes but for those that compute what it holds, and those results."""
        found = []
        for name, view in results.items():
            block = self._blocks.get(name)
            if block is not None and block.size == view.memory.size and _is_read_last(view, nodes):
                view.memory.owner = torch.from_numpy(block).untyped_storage()
                found.append(view)
        held = {view.memory for view in found}
        return [node for node in nodes if held.isdisjoint(v.memory for v in node.writes)], found


def worth_keeping(results: Mapping[int, View], nodes: Sequence[Node]) -> dict[int, View]:
    """Leave out what torch works on, as that needs a fixed address."""
    calls = (node for node in nodes if isinstance(node, TorchCall))
    fixed = {view.memory for node in calls for view in (*node.reads, *node.writes)}
    return {name: view for name, view in results.items() if view.memory not in fixed}


def _is_read_last(result: View, nodes: Sequence[Node]) -> bool:
    """Return True if nothing reads it before it is final, apart from what changes it in place."""
    is_read = False
    for node in nodes:
        if any(view.memory is result.memory for view in node.writes):
            if is_read or len(node.writes) > 1:
                return False
        else:
            is_read |= any(view.memory is result.memory for view in node.reads)
    return result.memory.is_temporary
