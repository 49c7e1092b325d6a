"""Finds which nodes have to wait for which, and which are not needed at all."""

from collections import defaultdict
from collections.abc import Sequence

from zoo_compiled.graph.nodes import Node
from zoo_compiled.graph.views import Memory, View

# By the index of an earlier node: each pair of its view and the later node's that conflict.
Conflicts = dict[int, list[tuple[View, View]]]


def conflicts(nodes: Sequence[Node]) -> list[Conflicts]:
    """Return where each node shares memory with an earlier one, and either of them writes."""
    readers: dict[Memory, list[tuple[int, View]]] = defaultdict(list)
    writers: dict[Memory, list[tuple[int, View]]] = defaultdict(list)
    found: list[Conflicts] = []
    for index, node in enumerate(nodes):
        own: Conflicts = {}
        found.append(own)
        pairs = [(view, writers) for view in (*node.reads, *node.writes)]
        for view, others in pairs + [(view, readers) for view in node.writes]:
            for earlier, other in others[view.memory]:
                if view.may_overlap(other):
                    own.setdefault(earlier, []).append((other, view))
        for views, accesses in (node.reads, readers), (node.writes, writers):
            for view in views:
                accesses[view.memory].append((index, view))
    return found


def without_unused(nodes: Sequence[Node]) -> list[Node]:
    """Leave out the nodes that write only temporary memory which nothing reads."""
    needed: set[Memory] = set()
    kept = []
    for node in reversed(nodes):
        if any(view.memory in needed or not view.memory.is_temporary for view in node.writes):
            needed.update(view.memory for view in node.reads)
            kept.append(node)
    return kept[::-1]
