"""Hands what a program computes over to Python: results, gradients, writes and deferred calls."""

from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_compiled import trees
from zoo_compiled.graph.nodes import load
from zoo_compiled.graph.views import View
from zoo_compiled.guards.items import Item
from zoo_compiled.guards.kinds import is_atom, name_of
from zoo_compiled.guards.numbers import Number
from zoo_compiled.guards.table import ABSENT, ATTRIBUTE, Guard
from zoo_compiled.lowering.builder import constant
from zoo_compiled.machine.programs import FIRST_FREE_SLOT
from zoo_compiled.machine.values import ITEM_SIZES
from zoo_compiled.refusals import Refusal
from zoo_compiled.taking import Take

MOST_NUMBERS = 1024  # that a replay hands over as Python's own
Results = tuple[list[Tensor], list[float]]  # a replay's new tensors, and its numbers
get_gradient = attrgetter("grad")


class Handover:
    """It adds the nodes that write the `outputs` and the numbers to the take's graph."""

    def __init__(self, take: Take, shared_gradients: dict[Tensor, Tensor]) -> None:
        """`shared_gradients` has the tensor that all recordings use for each parameter's `grad`."""
        self._take = take
        self.outputs: list[View] = []
        self.blanks: list[Tensor] = []  # the like of each output
        self.guards: list[Guard] = []  # on the gradients that the method read or added to
        self._numbers, self._count = np.zeros(MOST_NUMBERS), 0
        self._number_memory = constant(torch.from_numpy(self._numbers))
        self._result = trees.builder(take.result, self._leaf)
        _refuse_unused_graphs(take)
        self._writes = [
            (held, key, trees.builder(value, self._leaf)) for held, key, value in take.writes
        ]
        self._deferred = [
            (call, trees.builder(given, self._deferred_leaf)) for call, given in take.deferred
        ]
        self._numbers = self._numbers[: self._count]
        self._parameters: list[Tensor] = []
        self._gradients: list[Tensor | None] = []
        for tensor, after in take.gradients:
            self._note_gradient(tensor, after, shared_gradients)
        self.has_effects = bool(self._writes or self._deferred or self._parameters)
        del self._take

    def make_deferred_calls(self, outputs: list[Tensor]) -> Results:
        results = outputs, self._numbers.tolist()
        for method, build in self._deferred:
            method(*build(results))
        return results

    def finish(self, results: Results) -> Any:
        """Leave the gradients and the entries as the method would, and return its result."""
        parameters, gradients = self._parameters, self._gradients
        if parameters and not all(map(is_, map(get_gradient, parameters), gradients)):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient
        for variables, key, build in self._writes:
            variables.assign(key, build(results))
        return self._result(results)

    def _leaf(self, value: Any) -> trees.Build | None:
        take = self._take
        if type(value) is Number:
            values, place = take.formulas.values, value.place
            return lambda _: values[place]
        if type(value) is Item:
            place, kind = self._number(value.tensor), value.kind()
            return lambda results: kind(results[1][place])
        if watched := take.walk.old.get(id(value)):
            watched.can_be_replaced = False
        if watched or is_atom(value) or value is ABSENT:
            return lambda _: value
        if isinstance(value, Tensor):
            return self._tensor(value)
        if trees.parts_of(value) is None:
            raise Refusal(f"it keeps or returns {name_of(value)} that it has made")
        return None

    def _tensor(self, tensor: Tensor) -> trees.Build:
        source, index, take = self._source(tensor), len(self.outputs), self._take
        if any(source.memory is take.capture.memory_of(old) for old in take.walk.tensors):
            alias = tensor.detach()  # which goes on following the tensor that it views
            return lambda _: alias
        out = View.new(source.shape, source.dtype)
        out.memory.slot = FIRST_FREE_SLOT + len(take.inputs) + index
        self.outputs.append(take.capture.graph.store(out, load(source)))
        self.blanks.append(torch.empty(tensor.shape, dtype=tensor.dtype))
        return lambda results: results[0][index]

    def _source(self, tensor: Tensor) -> View:
        view = self._take.capture.view(tensor)
        if view.dtype not in ITEM_SIZES or not view.size:
            raise Refusal(f"it gives a {tensor.dtype} tensor of the shape {view.shape}")
        return view

    def _number(self, tensor: Tensor) -> int:
        """Return the place among a replay's numbers that holds this tensor's value."""
        index, self._count = self._count, self._count + 1
        if index == MOST_NUMBERS:
            raise Refusal(f"it gives more than {MOST_NUMBERS} numbers")
        place = self._number_memory.narrow(0, index, index + 1).axes(())
        self._take.capture.graph.store(place, load(self._source(tensor)))
        return index

    def _deferred_leaf(self, value: Any) -> trees.Build | None:
        """Metrics are many and small, so they become numbers, a whole dict at once."""
        values = [*value.values()] if type(value) is dict else [value]
        if not all(isinstance(v, Tensor) and not v.ndim and v.is_floating_point() for v in values):
            return self._leaf(value)
        first, end = self._count, self._count + len(values)
        for each in values:
            self._number(each)
        if type(value) is not dict:
            return lambda results: results[1][first]
        keys = list(value)
        return lambda results: dict(zip(keys, results[1][first:end], strict=False))

    def _note_gradient(
        self, tensor: Tensor, after: Tensor | None, shared: dict[Tensor, Tensor]
    ) -> None:
        watch, capture, walk = self._take.watch, self._take.capture, self._take.walk
        before, is_reset = watch.gradients.get(id(tensor)), watch.resets.get(id(tensor))
        is_added_to = before is not None and capture.memory_of(before) in capture.overwritten
        if after is before and is_reset is None and not is_added_to:
            return
        if not is_reset:
            self.guards.append(Guard(walk.watch(tensor), ATTRIBUTE, "grad", before))
            if before is not None:
                walk.watch(before)
        if after is not None and (source := self._source(after)).memory.is_temporary:
            if tensor not in shared or shared[tensor].shape != after.shape:
                shared[tensor] = torch.zeros_like(after)
            after = walk.watch(shared[tensor]).held
            is_unused, out = not capture.memory_of(after), capture.view(after)
            if is_unused and source[1:] == out[1:] and source.memory.size == out.memory.size:
                source.memory.owner = out.memory.owner
            else:
                capture.graph.store(out, load(source))
        self._parameters.append(tensor)
        self._gradients.append(after)


def _refuse_unused_graphs(take: Take) -> None:
    """A replay gives no graph, so a tensor that is kept must not need one any longer."""
    used = {loss.grad_fn for loss in take.watch.losses} - {None}
    pending = list(used)
    for node in pending:
        earlier = {each for each, _ in node.next_functions if each} - used  # type: ignore[union-attr]
        used |= earlier
        pending += earlier
    for write in take.writes:
        for value in trees.leaves(write.value):
            is_new = isinstance(value, Tensor) and id(value) not in take.walk.old
            if is_new and value.requires_grad and value.grad_fn not in used:
                raise Refusal(f"it keeps '{write.key}', a tensor that may still need its gradient")
