"""Joins loops of one shape, so that what one gives the next stays in a register."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence

from zoo_compiled.graph.dependencies import conflicts
from zoo_compiled.graph.nodes import Loop, Node
from zoo_compiled.graph.views import Memory, View
from zoo_compiled.machine.nests import WRITES, Step

MOST_VIEWS = 24  # of temporaries aside. A loop with more runs out of registers.


class _Group:
    def __init__(self, index: int, node: Node) -> None:
        self.members, self.last, self.first_node = [index], index, node
        self.split = node.split
        self.lasting = {v for v in (*node.reads, *node.writes) if not v.memory.is_temporary}
        self.after: dict[_Group, bool] = {}  # the groups that it waits for: True if they can fuse
        self.before: set[_Group] = set()

    def reaches(self, other: "_Group") -> bool:
        """Return True if `other` waits for this group by way of a third."""
        seen = self.before - {other}
        pending = list(seen)
        for group in pending:
            if other in group.before:
                return True
            pending += group.before - seen
            seen |= group.before
        return False

    def absorb(self, other: "_Group") -> None:
        """Take in a group that waits for this one."""
        self.members += other.members
        self.last, self.split = max(self.last, other.last), self.split or other.split
        self.lasting |= other.lasting
        self.before.discard(other)
        for earlier, can_fuse in other.after.items():
            if earlier is not self:
                self.after[earlier] = can_fuse and self.after.get(earlier, True)
                earlier.before.discard(other)
                earlier.before.add(self)
        for later in other.before:
            later.after[self] = later.after.pop(other) and later.after.get(self, True)
            self.before.add(later)


def fused(nodes: Sequence[Node]) -> list[Node]:
    groups: list[_Group] = []
    for index, (node, found) in enumerate(zip(nodes, conflicts(nodes), strict=True)):
        groups.append(group := _Group(index, node))
        for earlier, pairs in found.items():
            other = groups[earlier]
            can_fuse = all(_is_same_element(nodes[earlier], node, *pair) for pair in pairs)
            group.after[other] = can_fuse and group.after.get(other, True)
            other.before.add(group)
        for other in sorted(group.after, key=lambda each: -each.last):
            if group.after.get(other) and _fit(other, group) and not other.reaches(group):
                other.absorb(group)
                for member in group.members:
                    groups[member] = other
                group = other

    ordered = list(_in_order(list(dict.fromkeys(groups))))
    by_group = [{v.memory for i in group.members for v in nodes[i].reads} for group in ordered]
    readers = Counter(memory for memories in by_group for memory in memories)
    result: list[Node] = []
    for group, own in zip(ordered, by_group, strict=True):
        members = [nodes[index] for index in sorted(group.members)]
        loops = [each for each in members if isinstance(each, Loop)]
        result.append(_joined(loops, {m for m in own if readers[m] == 1}) if loops else members[0])
        result[-1].split = group.split
    return result


def _is_same_element(earlier: Node, later: Node, first: View, second: View) -> bool:
    """Return True if both loops touch just one element in a step, and it is the same."""
    are_loops = isinstance(earlier, Loop) and isinstance(later, Loop)
    if not are_loops or any(view.reach for view in later.writes):  # that takes one lane at a time
        return False
    return first == second and all(first.strides) and not first.reach


def _fit(first: _Group, second: _Group) -> bool:
    if first.first_node.shape != second.first_node.shape or first.split != second.split:
        return False
    return len(first.lasting | second.lasting) <= MOST_VIEWS


def _in_order(groups: list[_Group]) -> Iterator[_Group]:
    waiting = {group: len(group.after) for group in groups}
    ready = [(group.last, group) for group in groups if not group.after]
    heapq.heapify(ready)
    while ready:
        yield (group := heapq.heappop(ready)[1])
        for later in group.before:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (later.last, later))


def _joined(loops: list[Loop], read_only_here: set[Memory]) -> Loop:
    """Return one loop. A load of what it has stored takes the value, and needless stores go."""
    if len(loops) == 1:
        return loops[0]
    steps: list[Step] = []
    known: dict[Step, int] = {}
    stores: dict[View, Step] = {}
    for loop in loops:
        places: list[int] = []
        for op, dtype, inputs, detail in loop.steps:
            step = Step(op, dtype, tuple(places[index] for index in inputs), detail)
            if op in WRITES:
                stores[detail] = step
                if op == "store" and not detail.reach:
                    known[Step("load", dtype, (), detail)] = step.inputs[0]
            elif step not in known:
                known[step] = len(steps)
                steps.append(step)
            places.append(known.get(step, -1))
    loaded = {step.detail.memory for step in steps if step.op == "load"}
    unread = {memory for memory in read_only_here - loaded if memory.is_temporary}
    steps += (step for view, step in stores.items() if view.memory not in unread)
    joined = Loop(loops[0].shape, steps, next(filter(None, (loop.flag for loop in loops)), None))
    for loop in loops:
        joined.partial |= loop.partial
    return joined
