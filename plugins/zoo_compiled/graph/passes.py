"""Takes a graph through the passes that make a schedule of it."""

from collections.abc import Sequence

from zoo_compiled.graph.fusing import fused
from zoo_compiled.graph.nodes import Node
from zoo_compiled.graph.scheduling import Stage, schedule
from zoo_compiled.graph.sharding import replicate, shard_count, sharded
from zoo_compiled.graph.views import View


def stages_of(nodes: Sequence[Node], inputs: Sequence[View], repeats: int = 1) -> list[Stage]:
    """The longest first axis among the `inputs` has the batch's rows."""
    rows = max((view.shape[0] for view in inputs if view.shape), default=0)
    batch = [view for view in inputs if view.shape[:1] == (rows,)]
    shards = shard_count(rows, repeats * sum(node.work for node in nodes))
    nodes = fused(sharded(nodes, batch, rows, shards))
    replicate(nodes, shards)
    return schedule(nodes, repeats)
