"""Cuts nodes into parts that threads can share.

A batch's rows are followed through the graph, and each node that has them is cut into the same
shards, so that one task can take a shard through a whole pass. A sum over the rows becomes a sum in
each shard, and a node that adds those up in a fixed order.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from zoo_compiled.graph.nodes import EVERY_PART, Loop, Node, Split, TorchCall, load
from zoo_compiled.graph.views import Memory, View
from zoo_compiled.machine.kernels import CACHE_LINE
from zoo_compiled.machine.loops import COMBINE
from zoo_compiled.machine.programs import WORTH_A_TASK
from zoo_compiled.machine.values import ITEM_SIZES

SHARD_ROWS, MAX_PARTS = 128, 16
SHARD_WORK = 200_000_000  # with more than this, a shard may have fewer rows
PART_ELEMENTS = 8192  # of an elementwise loop that has no rows
COPIED_WORK = 0.25  # of the shards' work, up to which each shard repeats what they all need
MAX_PARTIAL_BYTES = 2**20  # a larger sum over the rows is cut by its own axes instead


def shard_count(rows: int, work: int) -> int:
    """Return a power of two. It depends on the work alone, never on the threads."""
    wanted = max(rows // SHARD_ROWS, work // SHARD_WORK, 2)
    return _power_of_two(min(wanted, work // WORTH_A_TASK, rows))


def _power_of_two(most: int) -> int:
    return 1 << (max(min(most, MAX_PARTS), 1).bit_length() - 1)


def sharded(nodes: Sequence[Node], batch: Iterable[View], rows: int, shards: int) -> list[Node]:
    """Set each node's `split`. The first axis of the views in `batch` has the `rows`."""
    periods = {view.memory: view.period(0) for view in batch}
    result: list[Node] = []
    for node in nodes:
        result.append(node)
        if isinstance(node, TorchCall):
            for view in node.writes:
                if view.shape[:1] == (rows,):
                    periods[view.memory] = view.period(0)
            continue
        axis = _row_axis(node, periods, rows) if shards > 1 else None
        if axis is not None and _suits_shards(node, axis, shards):
            node.split = Split(axis, shards, by_rows=True)
        else:
            node.split = _own_split(node)
        if axis is not None:
            periods |= {v.memory: v.period(axis) for v in node.writes if v.strides[axis]}
        result += _adding_up(node)
    return result


def _row_axis(node: Node, periods: dict[Memory, int], rows: int) -> int | None:
    for view in *node.reads, *node.writes:
        if period := periods.get(view.memory):
            for axis in range(len(node.shape)):
                if view.period(axis) == period:
                    return axis
    is_constant = not any(any(view.strides) for view in node.reads)
    return node.shape.index(rows) if is_constant and rows in node.shape else None


def _suits_shards(node: Node, axis: int, shards: int) -> bool:
    """A few rows are not worth a pass over a matrix that does not fit in a core's cache."""
    whole = sum(view.extent() for view in node.reads if not view.strides[axis])
    least_rows = SHARD_ROWS // 4 if whole > MAX_PARTIAL_BYTES else 1
    return node.shape[axis] >= least_rows * shards and _can_cut(node, axis)


def _can_cut(node: Node, axis: int) -> bool:
    summed = (view for view in node.writes if not view.strides[axis])
    return node.can_split(axis) and all(view.extent() <= MAX_PARTIAL_BYTES for view in summed)


def _own_split(node: Node) -> Split | None:
    """Cut a large node that has no rows along its outermost axis."""
    is_loop = isinstance(node, Loop)  # which goes by its shape alone, so that its like can fuse
    parts = math.prod(node.shape) // PART_ELEMENTS if is_loop else node.work // (2 * WORTH_A_TASK)
    axes = [axis for axis in range(len(node.shape)) if _can_cut(node, axis)]
    if parts < 2 or not axes:
        return None
    views = *node.writes, *node.reads
    axis = max(axes, key=lambda axis: [view.strides[axis] for view in views])
    parts = _power_of_two(min(parts, node.shape[axis] // (1 if is_loop else 16)))
    return Split(axis, parts) if parts > 1 else None


def _adding_up(node: Node) -> Iterator[Node]:
    """Give each part its own sums along the axis that is cut, and yield the nodes that add them."""
    if not node.split:
        return
    axis, parts, _ = node.split
    for view in [view for view in node.writes if not view.strides[axis]]:
        kept = [each for each, stride in enumerate(view.strides) if stride]
        strides, size = [0] * len(view.shape), ITEM_SIZES[view.dtype]
        for each in sorted(kept, key=view.strides.__getitem__):
            strides[each], size = size, size * view.shape[each]
        size += -size % CACHE_LINE
        partial = View(Memory(parts * size), view.dtype, 0, view.shape, tuple(strides))
        combine = COMBINE[node.reduction(view)]
        node.redirect(view, partial)
        node.partial[partial.memory] = size
        sums = [load(partial.axes(kept)._replace(offset=i * size)) for i in range(parts)]
        out = view.axes(kept)
        total = Loop.writing("store", out, reduce(combine, sums), shape=out.shape)
        total.split = _own_split(total)
        yield total


def replicate(nodes: Sequence[Node], shards: int) -> None:
    """Let each shard work out for itself a small result that only the shards use.

    That saves a stage, and the result does not have to move between the cores' caches.
    """
    users: dict[Memory, list[Node]] = defaultdict(list)
    for node in nodes:
        for view in *node.reads, *node.writes:
            users[view.memory].append(node)
    for node in reversed(nodes):
        written = {view.memory for view in node.writes}
        others = {user for memory in written for user in users[memory]} - {node}
        if node.split or isinstance(node, TorchCall) or not others:
            continue
        is_private = all(memory.is_temporary for memory in written) and all(
            other.split
            and other.split.by_rows
            and written.isdisjoint(v.memory for v in other.writes)
            for other in others
        )
        is_small = shards * node.work <= COPIED_WORK * sum(other.work for other in others)
        if is_private and (is_small or (shards <= 4 and node.work < WORTH_A_TASK // 20)):
            node.split = Split(EVERY_PART, shards, by_rows=True)
            for memory in written:
                memory.size, memory.copies = (
                    shards * (memory.size + -memory.size % CACHE_LINE),
                    shards,
                )
