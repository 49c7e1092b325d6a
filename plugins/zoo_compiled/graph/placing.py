"""Gives each view its address, and turns a schedule into programs.

What only one task uses lies in its thread's scratch memory, whose blocks are reused as soon as they
are free. So a shard's whole pass stays in the core's cache.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zoo_compiled.graph.nodes import Node
from zoo_compiled.graph.scheduling import Stage, cut_of
from zoo_compiled.graph.views import Memory, View
from zoo_compiled.machine import jit
from zoo_compiled.machine.kernels import CACHE_LINE, Call, aligned
from zoo_compiled.machine.nests import Nest
from zoo_compiled.machine.programs import SCRATCH, SLOT, Helpers, Program

Piece = tuple[Memory, int, int]  # a block, and the range of its bytes that is placed as one


class Executable:
    """Python's calls and the programs between them, with the memory that they use."""

    def __init__(
        self, stages: Sequence[Stage], helpers: Helpers, addresses: NDArray[np.int64]
    ) -> None:
        for call in (call for stage in stages for call in stage.torch_calls):
            for view in *call.reads, *call.writes:
                keep(view.memory)
        self._cuts = _cuts([node for stage in stages for task in stage.tasks for node, _ in task])
        by_stage = [
            [[call for node, part in task for call in node.part(part)] for task in stage.tasks]
            for stage in stages
        ]
        self._tasks = [task for tasks in by_stage for task in tasks]  # which keep memory alive
        self._keep_what_tasks_share()
        functions = (call.function for task in self._tasks for call in task)
        self._functions = jit.addresses_of(each for each in functions if isinstance(each, Nest))

        self.steps: list[Callable[[], Any]] = []
        self.programs: list[Program] = []
        starts = [index for index, stage in enumerate(stages) if stage.torch_calls or not index]
        for first, end in pairwise([*starts, len(stages)]):
            self.steps += (call.bind() for call in stages[first].torch_calls)
            self._scratch_bytes = 0
            words = [list(map(self._words, tasks)) for tasks in by_stage[first:end] if tasks]
            nodes = {
                node for stage in stages[first:end] for task in stage.tasks for node, _ in task
            }
            if words:
                work = sum(node.work for node in nodes)
                self.programs.append(Program(words, helpers, work, addresses, self._scratch_bytes))
                self.steps.append(self.programs[-1].run)

    def _piece(self, view: View) -> Piece:
        memory = view.memory
        size = self._cuts.get(memory) or max(memory.size, 1)
        return memory, view.offset - view.offset % size, size

    def _keep_what_tasks_share(self) -> None:
        users: dict[Piece, int] = {}
        for index, task in enumerate(self._tasks):
            for view in (view for call in task for view in _temporaries(call)):
                if users.setdefault(self._piece(view), index) != index:
                    keep(view.memory)

    def _words(self, task: list[Call]) -> list[list[int]]:
        pieces = [[self._piece(view) for view in _temporaries(call)] for call in task]
        last_use = {piece: index for index, used in enumerate(pieces) for piece in used}
        offsets: dict[Piece, int] = {}
        free: dict[int, list[int]] = defaultdict(list)  # by size, with the latest last
        end, result = 0, []

        def word(each: Any) -> int:
            if not isinstance(each, View):
                return each if isinstance(each, int) else int(each.ctypes.data)
            if each.memory.is_temporary:
                piece = self._piece(each)
                return SLOT * SCRATCH + offsets[piece] + each.offset - piece[1]
            if each.memory.slot:
                return SLOT * each.memory.slot + each.offset
            return int(each.memory.owner.data_ptr()) + each.offset

        for index, (call, used) in enumerate(zip(task, pieces, strict=True)):
            for piece in used:
                if piece not in offsets:
                    size = piece[2] + -piece[2] % CACHE_LINE
                    offsets[piece] = free[piece[2]].pop() if free[piece[2]] else end
                    end = max(end, offsets[piece] + size)
            function = call.function
            address = self._functions[function] if isinstance(function, Nest) else function
            result.append([address, *map(word, call.words)])
            for piece in dict.fromkeys(used):
                if last_use[piece] == index:
                    free[piece[2]].append(offsets[piece])
        self._scratch_bytes = max(self._scratch_bytes, end)
        return result


def keep(memory: Memory) -> None:
    """Give a temporary block memory of its own."""
    if memory.is_temporary:
        memory.owner = torch.from_numpy(aligned(memory.size)).untyped_storage()


def _temporaries(call: Call) -> Iterator[View]:
    return (each for each in call.words if isinstance(each, View) and each.memory.is_temporary)


def _cuts(nodes: Sequence[Node]) -> dict[Memory, int]:
    """Return the bytes of a shard, for each block that all nodes cut into the same equal ranges."""
    sizes: dict[Memory, int] = {}
    for node in dict.fromkeys(nodes):
        for view in *node.reads, *node.writes:
            period, parts, uneven = cut_of(node, view) or (0, 1, 0)
            size = period // parts if period == view.memory.size and not uneven else 0
            sizes[view.memory] = size if sizes.get(view.memory, size) == size else 0
    return sizes
