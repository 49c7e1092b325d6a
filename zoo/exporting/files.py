"""Writes a policy as an ONNX or a torch.export file, once that has acted as the policy does."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray

from zoo.errors import ZooError, one_line
from zoo.exporting.graph import Graph
from zoo.exporting.movable import movable
from zoo.nn.bounds import Bounds
from zoo.policies.heads import Head
from zoo.protocols.dataset import Dataset
from zoo.protocols.masks import Masks
from zoo.protocols.policy import Policy
from zoo.spaces import leaves, select
from zoo.storage.files import replacing

Array = NDArray[Any]
Runner = Callable[[list[Array]], list[Array]]

OPSET = 18  # onnxruntime has run it since 1.14
MAX_CHECKED = 1000  # observations
TOLERANCE = 1e-3  # of continuous actions, on a scale where their bounds are -1 and 1
TIE = 1e-5  # rounding may pick either of two actions whose scores are this close


@dataclass(frozen=True)
class Steps:
    """Observations from real episodes, each with its mask and the recurrent state before it."""

    count: int
    observations: Any
    masks: Masks | None
    states: Array | None

    @classmethod
    def of(cls, data: Dataset, policy: Policy) -> Self:
        rows = data.rows[:MAX_CHECKED]
        observations, states = data.observed(rows), None
        if policy.recurrent_size:
            states = np.zeros((len(rows), policy.recurrent_size), np.float32)
            for row in np.flatnonzero(data.times[: len(rows)]):
                before = slice(row - 1, row)
                seen = select(observations, before)
                states[row] = policy.update_recurrent_state(seen, states[before])[0]
        masks = data.action_masks if policy.takes_masks else None
        if masks is None and policy.needs_masks:
            raise ZooError(f"This policy was trained with action masks. {data} has none.")
        return cls(len(rows), observations, None if masks is None else masks[rows], states)

    def batch(self, rows: Any) -> tuple[Any, Masks | None, Array | None]:
        masks, states = (None if each is None else each[rows] for each in (self.masks, self.states))
        return select(self.observations, rows), masks, states


def write_graph(policy: Policy, data: Dataset, path: Path) -> dict[str, Any]:
    """Export to `path`, and return its inputs and outputs and the result of the check on `data`."""
    steps = Steps.of(data, policy)
    graph = Graph(policy, has_masks=steps.masks is not None)
    convert = _as_onnx if path.suffix.lower() == ".onnx" else _as_pt2
    try:
        with _quiet():
            content, run = convert(graph, _trace(graph, steps))
            batches = [np.arange(1), *np.array_split(np.arange(steps.count), -(-steps.count // 64))]
            difference = max(_difference(graph, run, *steps.batch(rows)) for rows in batches)
    except Exception as error:
        inner = policy.policy if isinstance(policy, Head) else policy
        is_explained = isinstance(error, NotImplementedError | ZooError)
        cause = str(error) if is_explained else one_line(error)[:300]
        raise ZooError(
            f"Cannot export the policy '{inner.kind or type(inner).__name__}': "
            f"{cause.rstrip('.')}. docs/export.md says what a policy of your own needs."
        ) from error
    with replacing(path) as temporary:
        temporary.write_bytes(content)
    return {
        "inputs": [asdict(port) for port in graph.inputs],
        "outputs": [asdict(port) for port in graph.outputs],
        "checked": steps.count,
        "largest_difference": difference,
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide what the exporters say about their own workings. The check finds any real fault."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def _trace(graph: Graph, steps: Steps) -> torch.export.ExportedProgram:
    example = graph.arrays(*steps.batch(np.zeros(3, int)))  # torch would fix a batch size of 1
    shapes = ({0: torch.export.Dim("batch")},) * len(example)
    with torch.no_grad():
        return torch.export.export(
            graph, tuple(map(torch.from_numpy, example)), dynamic_shapes=(shapes,), strict=False
        )


def _as_pt2(graph: Graph, program: torch.export.ExportedProgram) -> tuple[bytes, Runner]:
    program = movable(program)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it has the paths of the user's files
    program.example_inputs = None  # they are observations, which may be from a private log
    torch.export.save(program, file := io.BytesIO())
    module = torch.export.load(io.BytesIO(file.getvalue())).module()

    def run(inputs: list[Array]) -> list[Array]:
        outputs = module(*map(torch.from_numpy, inputs))
        return [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]

    return file.getvalue(), run


def _as_onnx(graph: Graph, program: torch.export.ExportedProgram) -> tuple[bytes, Runner]:
    import onnxruntime
    from onnx_ir import Shape
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass

    converted = torch.onnx.export(program, dynamo=True, opset_version=OPSET, verbose=False)
    assert converted
    model = converted.model
    values = [*model.graph.inputs, *model.graph.outputs]
    for value, port in zip(values, [*graph.inputs, *graph.outputs], strict=True):
        value.name, value.shape = port.name, Shape(["batch", *port.shape])
    NameFixPass()(model)  # a Dict's key may be the name of an inner value too
    ClearMetadataAndDocStringPass()(model)  # they have the paths of the user's files
    content = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [port.name for port in graph.inputs]
    return content, lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _difference(
    graph: Graph, run: Runner, observations: Any, masks: Masks | None, state: Array | None
) -> float:
    """Return by how much the file's actions differ from the policy's, or raise if it matters."""
    policy, outputs = graph.policy, run(graph.arrays(observations, masks, state))
    expected, state = policy.predict(observations, state, deterministic=True, action_masks=masks)
    if policy.recurrent_size and not np.allclose(outputs.pop(), state, TOLERANCE, TOLERANCE):
        raise ZooError("the exported file remembers other things than it does")
    scores = partial(policy.conditioned(masks, state).scores, observations)
    parts = zip(leaves(policy.action_space, expected), outputs, strict=True)
    return max(_part_difference(space, actual, own, scores) for (space, own), actual in parts)


def _part_difference(
    space: Space[Any], actions: Array, expected: Array, get_scores: Callable[[], Array | None]
) -> float:
    difference = float(np.abs(actions.astype(float) - expected).max())
    if isinstance(space, spaces.Box):
        scaled = Bounds(space).from_env
        if np.allclose(scaled(actions), scaled(expected), TOLERANCE, TOLERANCE):
            return difference
    if difference and isinstance(space, spaces.Discrete) and (scores := get_scores()) is not None:
        pairs = np.take_along_axis(scores, np.c_[actions, expected] - space.start, 1)
        if np.allclose(pairs[:, 0], pairs[:, 1], TIE, TIE):
            return 0.0
    if difference:
        raise ZooError("the exported file takes other actions than it does")
    return 0.0
