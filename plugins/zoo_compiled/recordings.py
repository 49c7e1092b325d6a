"""A recording of a method: when it holds, and its program."""

import struct
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_compiled import trees
from zoo_compiled.graph.dependencies import without_unused
from zoo_compiled.graph.nodes import Node, TorchCall
from zoo_compiled.graph.passes import stages_of
from zoo_compiled.graph.placing import Executable
from zoo_compiled.graph.views import View
from zoo_compiled.guards.kinds import name_of
from zoo_compiled.guards.table import ENTRY, VARS, Table
from zoo_compiled.guards.undoing import is_same
from zoo_compiled.handover import Handover
from zoo_compiled.machine.programs import FIRST_FREE_SLOT, Helpers
from zoo_compiled.refusals import Refusal
from zoo_compiled.taking import Take
from zoo_compiled.tapes import Tape, worth_keeping

NO_BAD_INDEX = bytes(64)
data_ptr = Tensor.data_ptr


class Recording:
    def __init__(
        self, take: Take, gradients: dict[Tensor, Tensor], steps: int, reads: Tape | None
    ) -> None:
        """With `steps`, it has a `tape` of that length. It takes what it can from `reads`."""
        graph, self._formulas, self._roots = take.capture.graph, take.formulas, take.roots
        self._handover = handover = Handover(take, gradients)
        self.inputs, self.outputs = take.inputs, handover.outputs
        self._number_entries = [(guard.watched, guard.key) for guard in take.number_entries]
        self._tensor_entries = [
            (g.watched, g.key, _kind_of(g.expected)) for g in take.tensor_entries
        ]
        self._copies = [
            (each.held, each.before)
            for each in take.walk.old.values()
            if each.before is not None and not isinstance(each.held, dict | list | frozenset)
        ]
        self._ordered = list(take.walk.ordered.items())
        _refuse_stale_reads(take)
        guards = take.guards() + handover.guards
        self._table = Table(guards, _old_tensors_in_use(take))
        self.nodes = without_unused(self._with_tape(take, steps, reads))
        self._bad_index = graph.bad_index.numpy().data.cast("B") if graph.checks_indices else None
        overwritten, memory_of = take.capture.overwritten, take.capture.memory_of
        self._changed_in_place = {id(t) for t in take.walk.tensors if memory_of(t) in overwritten}
        self.leaves_itself_valid = not self.outputs and take.is_idempotent(guards)
        draws = any(isinstance(node, TorchCall) and node.is_random for node in self.nodes)
        self.has_effects = handover.has_effects or draws or bool(overwritten)

    def _with_tape(self, take: Take, steps: int, reads: Tape | None) -> list[Node]:
        nodes, origins = take.capture.graph.nodes, take.capture.origins
        results = origins.costly_results() if origins else {}
        self._batch = self.inputs[: len(self.inputs) - len(self._tensor_entries)]
        self.taped: list[View] = []
        self.tape = None
        if reads:
            nodes, found = reads.substitute(results, nodes)
            self._batch += found
        if steps:
            results = worth_keeping(results, nodes)
            self.tape, self.taped = Tape(results, steps), list(results.values())
            for index, view in enumerate(self.taped, len(self.inputs) + len(self.outputs)):
                view.memory.slot = FIRST_FREE_SLOT + index
        return nodes

    def compile(self, helpers: Helpers) -> None:
        others = len(self.outputs) + len(self.taped)
        sizes = [view.memory.size for view in self.inputs]
        self._advances = np.array([0] * FIRST_FREE_SLOT + sizes + [0] * others, np.int64)
        self._addresses = np.zeros_like(self._advances)
        self._slots = self._addresses[FIRST_FREE_SLOT:].data.cast("B")
        self._pack = struct.Struct(f"{len(sizes) + others}q").pack_into
        self._executable = Executable(stages_of(self.nodes, self._batch), helpers, self._addresses)
        self.nodes = []

    def holds(self, call: trees.Arguments, may_adapt: bool) -> bool:
        """Return True if a replay would now do what the method would.

        With `may_adapt`, objects may have been replaced by ones that serve as well.
        """
        self._roots[:] = call.objects
        if may_adapt and self._table.failure():
            return False
        numbers = call.numbers + [
            variables.held.get(key) for variables, key in self._number_entries
        ]
        if not (self._formulas.hold_for(numbers) and self._table.holds()):
            return False
        for variables, key, kind in self._tensor_entries:
            if _kind_of(variables.held.get(key)) != kind:
                return False
        for variables, keys in self._ordered:
            if list(variables.held) != keys:
                return False
        return not self._copies or all(is_same(*pair) for pair in self._copies)

    def changes(self) -> tuple[set[Hashable], str]:
        """Return the identities of the entries that have varied, and a name for the change."""
        guard = self._table.failure()
        name = (
            f"'{guard.key}'" if guard and isinstance(guard.key, str) else "an object that it reads"
        )
        return (
            self._table.varied(self._changed_in_place),
            name if guard else "a number that torch cannot take as an input",
        )

    def replay(self, tensors: list[Tensor], taped: Sequence[int] = (), count: int = 1) -> Any:
        """With a `count`, the tensors are the first of that many which follow each other."""
        handover = self._handover
        if self._tensor_entries:
            tensors = tensors + [
                held.held[key].contiguous() for held, key, _ in self._tensor_entries
            ]
        outputs = [*map(torch.empty_like, handover.blanks)]
        self._pack(self._slots, 0, *map(data_ptr, tensors + outputs), *taped)
        while True:
            for step in self._executable.steps:
                step()
            if self._bad_index:
                self.check_indices()
            results = handover.make_deferred_calls(outputs)
            if not (count := count - 1):
                return handover.finish(results)
            self._addresses += self._advances

    def check_indices(self) -> None:
        if self._bad_index and self._bad_index.tobytes() != NO_BAD_INDEX:
            self._bad_index[:] = NO_BAD_INDEX
            raise IndexError("an index is out of range, as an action or a label may be")


def _kind_of(value: Any) -> object:
    return (
        (value.shape, value.dtype, value.requires_grad, value.is_cpu)
        if type(value) is Tensor
        else None
    )


def _old_tensors_in_use(take: Take) -> list[Tensor]:
    pairs = [(tensor, take.capture.memory_of(tensor)) for tensor in take.walk.tensors]
    tensors = [tensor for tensor, memory in pairs if memory]
    if any(tensor.grad_fn for tensor in tensors):
        raise Refusal("it uses a tensor from an earlier pass, with its graph")
    if take.capture.overwritten.keys() - {memory for _, memory in pairs}:
        raise Refusal("it changes a tensor whose origin cannot be followed, as one from an array")
    return tensors


def _refuse_stale_reads(take: Take) -> None:
    """A deferred call comes late, so the method must not read the object that it changes."""
    for method, _ in take.deferred:
        owner = take.walk.old[id(method.__self__)]
        variables = owner.guards.get((VARS, None))
        read = variables.result.guards if variables and variables.result else {}
        if any(reader is ENTRY and key != method.__name__ for reader, key in read):
            raise Refusal(f"it reads {name_of(owner.held)}, which it also changes")
