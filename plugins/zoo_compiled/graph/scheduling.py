"""Puts the nodes' parts into tasks, and those into as few stages as it can.

Each node first goes into the earliest stage that it can. Then each moves as late as it can, so that
its results are still in the cache when they are used.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

from zoo_compiled.graph.dependencies import conflicts
from zoo_compiled.graph.nodes import EVERY_PART, Node, TorchCall
from zoo_compiled.graph.views import View
from zoo_compiled.machine.programs import WORTH_A_TASK, WORTH_SHARING

Task = list[tuple[Node, int]]  # each node with the index of its part
CHAIN_WORK = 4 * WORTH_A_TASK  # up to which chains join, rather than wait for another stage
CALL_WORK = 2000  # a call takes as long as this many multiplications


@dataclass
class Stage:
    """Python makes the `torch_calls` first."""

    torch_calls: list[TorchCall] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)


@dataclass(eq=False)
class _Unit:
    """What moves as one: a node that is split, a call to torch, or a chain of whole nodes."""

    members: list[int]
    stage: int
    work: int


def schedule(nodes: Sequence[Node], repeats: int = 1) -> list[Stage]:
    """Each task will run `repeats` times over."""
    # By node: the earlier ones that it waits for, and how many stages later it has to be.
    gaps = [
        {other: _gap(nodes[other], node, pairs) for other, pairs in found.items()}
        for node, found in zip(nodes, conflicts(nodes), strict=True)
    ]
    units = _earliest(nodes, gaps)
    _postpone(nodes, gaps, units)
    by_stage: list[list[_Unit]] = [[] for _ in range(max((u.stage for u in units), default=0) + 1)]
    for unit in dict.fromkeys(units):
        by_stage[unit.stage].append(unit)
    stages = []
    for own in by_stage:
        calls = [node for unit in own if isinstance(node := nodes[unit.members[0]], TorchCall)]
        own = [unit for unit in own if not isinstance(nodes[unit.members[0]], TorchCall)]
        if calls or own:
            stages.append(Stage(calls, _tasks(nodes, own, repeats)))
    return _without_needless_barriers(stages)


def _gap(earlier: Node, later: Node, pairs: list[tuple[View, View]]) -> int:
    if isinstance(earlier, TorchCall) or isinstance(later, TorchCall):
        return 0 if isinstance(earlier, TorchCall) else 1
    if not (earlier.split and later.split):
        return 1 if earlier.split or later.split else 0
    is_aligned = all(cut_of(earlier, a) == cut_of(later, b) is not None for a, b in pairs)
    return 0 if is_aligned else 1


def cut_of(node: Node, view: View) -> tuple[int, int, int] | None:
    """Return a key that two views share if each part of one overlaps just that of the other."""
    if not node.split:
        return None
    if view.memory.copies:
        return view.memory.size, view.memory.copies, 0
    axis, parts, _ = node.split
    if axis == EVERY_PART:
        return None
    size, period = node.shape[axis], view.period(axis)
    return (period, parts, size if size % parts else 0) if period else None


def _is_whole(node: Node) -> bool:
    return not (node.split or isinstance(node, TorchCall))


def _earliest(nodes: Sequence[Node], gaps: list[dict[int, int]]) -> list[_Unit]:
    units: list[_Unit] = []
    for index, node in enumerate(nodes):
        stage = max((units[other].stage + gap for other, gap in gaps[index].items()), default=0)
        units.append(unit := _Unit([index], stage, node.work + CALL_WORK))
        if not _is_whole(node):
            continue
        whole = (units[other] for other in gaps[index] if _is_whole(nodes[other]))
        chains = list(dict.fromkeys(each for each in whole if each.stage == stage))
        work = unit.work + sum(each.work for each in chains)
        is_next = len(chains) == 1 and chains[0].members[-1] in gaps[index]
        if chains and work > CHAIN_WORK and not is_next:
            unit.stage += 1
        else:
            unit.members, unit.work = sorted(m for u in (*chains, unit) for m in u.members), work
            for member in unit.members:
                units[member] = unit
    return units


def _postpone(nodes: Sequence[Node], gaps: list[dict[int, int]], units: list[_Unit]) -> None:
    """A node over the rows moves only to a stage that has such nodes, so passes stay whole."""
    waiting: dict[_Unit, list[tuple[_Unit, int]]] = {unit: [] for unit in units}
    for index, own in enumerate(gaps):
        for other, gap in own.items():
            if units[other] is not units[index]:
                waiting[units[other]].append((units[index], 1 if _is_whole(nodes[other]) else gap))
    over_rows = {
        unit for unit in waiting if (split := nodes[unit.members[0]].split) and split.by_rows
    }
    with_rows, last = (
        sorted({unit.stage for unit in over_rows}),
        max((u.stage for u in units), default=0),
    )
    for unit in sorted(waiting, key=lambda each: (-each.stage, -each.members[0])):
        if not isinstance(nodes[unit.members[0]], TorchCall):
            unit.stage = min((later.stage - gap for later, gap in waiting[unit]), default=last)
        if unit in over_rows:
            unit.stage = with_rows[bisect_right(with_rows, unit.stage) - 1]


def _tasks(nodes: Sequence[Node], units: list[_Unit], repeats: int) -> list[Task]:
    """Return a stage's tasks. The parts that come first in their nodes come first here."""
    splits = {unit: split for unit in units if (split := nodes[unit.members[0]].split)}
    is_small = repeats * sum(unit.work for unit in units) < WORTH_SHARING
    count = 1 if is_small else max(2, *(split.parts for split in splits.values()), 0)
    tasks: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    loads = [0] * count
    for unit, split in splits.items():
        for part in range(split.parts):
            task = (2 * part + 1) * count // (2 * split.parts)
            tasks[task].append((unit.members[0], part))
            loads[task] += unit.work // split.parts
    for unit in sorted((each for each in units if each not in splits), key=lambda u: -u.work):
        task = loads.index(min(loads))
        tasks[task] += ((index, 0) for index in unit.members)
        loads[task] += unit.work
    return [[(nodes[index], part) for index, part in sorted(task)] for task in tasks if task]


def _without_needless_barriers(stages: list[Stage]) -> list[Stage]:
    joined: list[Stage] = []
    for stage in stages:
        if joined and len(joined[-1].tasks) == len(stage.tasks) == 1 and not stage.torch_calls:
            joined[-1].tasks[0] += stage.tasks[0]
        else:
            joined.append(stage)
    return joined
