"""A recording of a method: its guards, its program, and how to hand over what that computes."""

import struct
from collections.abc import Sequence
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_compiled import trees
from zoo_compiled.graph.dependencies import without_unused
from zoo_compiled.graph.nodes import Node, load
from zoo_compiled.graph.passes import stages_of
from zoo_compiled.graph.placing import Executable
from zoo_compiled.graph.views import View
from zoo_compiled.guards.items import Item
from zoo_compiled.guards.kinds import is_atom, name_of
from zoo_compiled.guards.numbers import Number
from zoo_compiled.guards.table import ABSENT, ATTRIBUTE, ENTRY, VARS, Guard, Table
from zoo_compiled.guards.watching import TENSOR, is_same
from zoo_compiled.lowering.builder import constant
from zoo_compiled.machine.programs import FIRST_FREE_SLOT, Helpers
from zoo_compiled.machine.values import ITEM_SIZES
from zoo_compiled.refusals import Refusal
from zoo_compiled.taking import Take
from zoo_compiled.tapes import Tape, worth_keeping

MOST_NUMBERS = 1024  # that a replay hands over as Python's own
data_ptr, get_gradient = TENSOR.data_ptr, attrgetter("grad")


class Recording:
    def __init__(
        self, take: Take, gradients: dict[Tensor, Tensor], steps: int, reads: Tape | None
    ) -> None:
        """`gradients` has the tensor that all recordings use for each parameter's `grad`.

        With `steps`, it has a `tape` of that length. It takes what it can from the tape `reads`.
        """
        self._take = take
        self._formulas, self._roots = take.formulas, take.roots
        self._numbers = [(guard.watched, guard.key) for guard in take.watch.walk.stand_ins]
        self.inputs, self._first_output = take.inputs, FIRST_FREE_SLOT + len(take.inputs)
        self.outputs: list[View] = []
        self._blanks: list[Tensor] = []  # the like of each output
        self._scalars, self._scalar_count = np.zeros(MOST_NUMBERS), 0
        self._scalar_memory = constant(torch.from_numpy(self._scalars))
        self._result = trees.builder(take.result, self._leaf)
        self._writes = [
            (variables, key, trees.builder(value, self._leaf))
            for variables, key, value in take.writes
        ]
        self._deferred = [
            (method, trees.builder(arguments, self._deferred_leaf))
            for method, arguments in take.deferred
        ]
        self._scalars = self._scalars[: self._scalar_count]
        guards = take.watch.guards(take.writes)
        self._hand_over_gradients(gradients, guards)
        self.nodes = without_unused(self._with_tape(steps, reads))
        self._table = Table(guards, self._used_tensors())
        graph = take.capture.graph
        self._bad_index = graph.bad_index.numpy().data.cast("B") if graph.checks_indices else None
        self.leaves_itself_valid = not self.outputs and take.is_idempotent(guards)
        del self._take

    def _with_tape(self, steps: int, reads: Tape | None) -> list[Node]:
        nodes, origins = self._take.capture.graph.nodes, self._take.capture.origins
        results = origins.costly_results() if origins else {}
        self.taped: list[View] = []
        self.tape, self._from_tape = None, list[View]()
        if reads:
            nodes, self._from_tape = reads.stand_in(results, nodes)
        if steps:
            results = worth_keeping(results, nodes)
            self.tape, self.taped = Tape(results, steps), list(results.values())
            for index, view in enumerate(self.taped):
                view.memory.slot = self._first_output + len(self.outputs) + index
        return nodes

    def _leaf(self, value: Any) -> trees.Build | None:
        """Return what builds a value from a replay's output tensors and its scalars."""
        take = self._take
        if type(value) is Number:
            return lambda _, values=self._formulas.values, place=value.place: values[place]  # type: ignore[misc]
        if type(value) is Item:
            index, kind = self._scalar(value.tensor), value.kind()
            return lambda results: kind(results[1][index])
        if watched := take.watch.walk.old.get(id(value)):
            watched.can_be_replaced = False
        if watched or is_atom(value) or value is ABSENT:
            return lambda _: value
        if isinstance(value, Tensor):
            source, index = self._source(value), len(self.outputs)
            out = View.new(source.shape, source.dtype)
            out.memory.slot = self._first_output + index
            self.outputs.append(take.capture.graph.store(out, load(source)))
            self._blanks.append(torch.empty(value.shape, dtype=value.dtype))
            return lambda results: results[0][index]
        if trees.parts_of(value) is None:
            raise Refusal(f"it keeps or returns {name_of(value)} that it has made")
        return None

    def _source(self, tensor: Tensor) -> View:
        view = self._take.capture.view(tensor)
        if view.dtype not in ITEM_SIZES or not view.size:
            raise Refusal(f"it gives a {tensor.dtype} tensor of the shape {view.shape}")
        return view

    def _scalar(self, tensor: Tensor) -> int:
        """Return the place among a replay's scalars that holds this tensor's value."""
        index, self._scalar_count = self._scalar_count, self._scalar_count + 1
        if index == MOST_NUMBERS:
            raise Refusal(f"it gives more than {MOST_NUMBERS} numbers")
        place = self._scalar_memory.narrow(0, index, index + 1).axes(())
        self._take.capture.graph.store(place, load(self._source(tensor)))
        return index

    def _deferred_leaf(self, value: Any) -> trees.Build | None:
        values = [*value.values()] if type(value) is dict else [value]
        first, end = self._scalar_count, self._scalar_count + len(values)
        are_scalars = (
            isinstance(v, Tensor) and not v.ndim and v.is_floating_point() for v in values
        )
        if not all(are_scalars):
            return self._leaf(value)
        for each in values:
            self._scalar(each)
        if type(value) is not dict:
            return lambda results: results[1][first]
        keys = list(value)
        return lambda results: dict(zip(keys, results[1][first:end]))  # noqa: B905

    def _hand_over_gradients(self, shared: dict[Tensor, Tensor], guards: list[Guard]) -> None:
        """Leave each `grad` as the method did, and guard those that it read or added to."""
        watch, capture = self._take.watch, self._take.capture
        self._parameters: list[Tensor] = []
        self._gradients: list[Tensor | None] = []
        for tensor, after in self._take.gradients:
            before = watch.gradients.get(id(tensor))
            is_added_to = before is not None and capture.view(before).memory in capture.overwritten
            is_reset = watch.resets.get(id(tensor))
            if after is before and is_reset is None and not is_added_to:
                continue
            if not is_reset:
                guards.append(Guard(watch.walk.watch(tensor), ATTRIBUTE, "grad", before))
                if before is not None:
                    watch.walk.watch(before)
            if after is not None and (source := self._source(after)).memory.is_temporary:
                if tensor not in shared or shared[tensor].shape != after.shape:
                    shared[tensor] = torch.zeros_like(after)
                after, count = shared[tensor], len(capture.memories)
                out = capture.view(after)
                watch.walk.watch(after)
                is_unused = len(capture.memories) > count
                if is_unused and source[1:] == out[1:] and source.memory.size == out.memory.size:
                    source.memory.owner = out.memory.owner
                else:
                    capture.graph.store(out, load(source))
            self._parameters.append(tensor)
            self._gradients.append(after)

    def _used_tensors(self) -> list[Tensor]:
        """Return the old tensors in the graph, and note what old arrays, sets and deques hold."""
        take = self._take
        walk, memories = take.watch.walk, take.capture.memories
        by_tensor = [(each, memories.get(each.untyped_storage()._cdata)) for each in walk.tensors]
        tensors = [tensor for tensor, memory in by_tensor if memory]
        if any(tensor.grad_fn for tensor in tensors):
            raise Refusal("it uses a tensor from an earlier pass, with its graph")
        if take.capture.overwritten.keys() - {memory for _, memory in by_tensor}:
            raise Refusal("it changes a tensor that it finds in a way that cannot be followed")
        self._copies = [
            (each.held, each.before)
            for each in walk.old.values()
            if each.before is not None and not isinstance(each.held, dict | list | frozenset)
        ]
        for method, _ in take.deferred:
            owner = walk.old[id(method.__self__)]
            variables = owner.guards.get((VARS, None))
            read = variables.result.guards if variables and variables.result else {}
            if any(reader is ENTRY and key != method.__name__ for reader, key in read):
                raise Refusal(f"it reads {name_of(owner.held)}, which it also changes")
        return tensors

    def compile(self, helpers: Helpers) -> None:
        self.addresses = np.zeros(
            self._first_output + len(self.outputs) + len(self.taped), np.int64
        )
        self._advances = np.zeros_like(self.addresses)
        self._advances[FIRST_FREE_SLOT : self._first_output] = [v.memory.size for v in self.inputs]
        self._raw_addresses = self.addresses.data.cast("B")
        self._slots = struct.Struct(f"{len(self.addresses) - FIRST_FREE_SLOT}q")
        self._executable = Executable(
            stages_of(self.nodes, self.inputs + self._from_tape), helpers, self.addresses
        )
        self.nodes = []

    def holds(self, call: trees.Arguments, may_adapt: bool) -> bool:
        """Return True if a replay would now do what the method would.

        With `may_adapt`, objects may have been replaced by ones that serve as well.
        """
        self._roots[:] = call.objects
        if may_adapt and self._table.failure():
            return False
        numbers = call.numbers + [variables.held.get(key) for variables, key in self._numbers]
        if not (self._formulas.hold_for(numbers) and self._table.holds()):
            return False
        return not self._copies or all(is_same(*pair) for pair in self._copies)

    def changes(self) -> tuple[set[str], str]:
        """Return the names of the numbers that have changed, and what a failing guard reads."""
        guard = self._table.failure()
        name = guard.key if guard and isinstance(guard.key, str) else ""
        return self._table.changed_numbers(), name

    def replay(self, tensors: list[Tensor], taped: Sequence[int] = (), count: int = 1) -> Any:
        """With a `count`, the tensors are the first of that many which follow each other."""
        outputs = [*map(torch.empty_like, self._blanks)]
        self._slots.pack_into(
            self._raw_addresses, 8 * FIRST_FREE_SLOT, *map(data_ptr, tensors + outputs), *taped
        )
        while True:
            for step in self._executable.steps:
                step()
            results = outputs, self._scalars.tolist()
            if self._bad_index:
                self.check_indices()
            for method, build in self._deferred:
                method(*build(results))
            if not (count := count - 1):
                break
            self.addresses += self._advances
        if self._parameters and not all(
            map(is_, map(get_gradient, self._parameters), self._gradients)
        ):
            for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
                parameter.grad = gradient
        for variables, key, build in self._writes:
            variables.assign(key, build(results))
        return self._result(results)

    def check_indices(self) -> None:
        if self._bad_index and self._bad_index.tobytes() != NO_BAD_INDEX:
            self._bad_index[:] = NO_BAD_INDEX
            raise IndexError("an index is out of range, as an action or a label may be")

    @property
    def has_effects(self) -> bool:
        return bool(self._writes or self._deferred or self._parameters)


NO_BAD_INDEX = bytes(64)
