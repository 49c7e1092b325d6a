"""Runs a method once, to take down its arithmetic, its reads and its effects. It then undoes it."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from zoo_compiled import trees
from zoo_compiled.graph.nodes import TorchCall
from zoo_compiled.graph.views import View
from zoo_compiled.guards.numbers import Formulas, Number
from zoo_compiled.guards.symbols import is_number
from zoo_compiled.guards.table import ENTRY, Guard
from zoo_compiled.guards.undoing import is_same, undo
from zoo_compiled.guards.walking import Walk
from zoo_compiled.guards.watching import Watch, culprit, gradient_of
from zoo_compiled.lowering.capturing import Capture
from zoo_compiled.lowering.origins import Origins
from zoo_compiled.machine.programs import FIRST_FREE_SLOT
from zoo_compiled.refusals import Refusal


class Take:
    """One run of a method. Its `result`, `writes` and `deferred` calls hold that run's tensors."""

    def __init__(self, call: trees.Arguments, varying: Collection[Hashable]) -> None:
        """What a guard's `identity` in `varying` stands for becomes an input."""
        self._arguments, self._varying = call.given, varying
        self.formulas, self.roots = Formulas(), list(call.objects)
        self.walk = Walk(self._for_entry)
        self.watch = Watch(self.walk)
        self.capture = Capture(self.watch)
        self.inputs: list[View] = []  # the arguments' tensors, and then those in `tensor_entries`
        self.number_entries: dict[Guard, Number] = {}
        self.tensor_entries: list[Guard] = []
        self.deferred: list[tuple[Any, tuple[Any, ...]]] = []

    def run(self, method: Callable[..., Any], names: dict[Hashable, int] | None) -> None:
        """Raise a `Refusal` if it cannot be replayed. With `names`, its results get `Origins`."""
        given = self._arguments[0], *trees.builder(self._arguments[1:], self._for_argument)(None)
        if names is not None:
            columns = (pair for each in given if type(each) is dict for pair in each.items())
            views = {k: self.capture.view(v) for k, v in columns if isinstance(v, Tensor)}
            self.capture.origins = Origins(names, views)
        before, has_gradients, error = trees.leaves(given[1:]), torch.is_grad_enabled(), None
        try:
            with self.capture:
                self.result = self.watch.run(method, given, self.roots)
        except (Exception, Refusal) as raised:
            error = raised
        finally:
            torch.set_grad_enabled(has_gradients)
            changed = self._undo()
        if error := self.capture.refusal or self.watch.refusal or error:
            raise Refusal(self._reason(error))
        if changed:
            raise Refusal(f"it changes {changed[0]}")
        graph = self.capture.graph
        is_written = any(graph.versions[view.memory] for view in self.inputs)
        if is_written or not is_same(trees.leaves(given[1:]), before):
            raise Refusal("it changes one of its arguments, or a tensor that is new in each call")
        may_raise = (
            self.watch.has_items or graph.checks_indices or any(map(_may_raise, graph.nodes))
        )
        if self.watch.catches and may_raise:
            raise Refusal("it catches an error that could depend on a tensor's values")

    def _undo(self) -> list[str]:
        """Return the names of what has changed in a way that no replay can repeat."""
        self.gradients = [(tensor, gradient_of(tensor)) for tensor in self.walk.tensors]
        for tensor, after in self.gradients:
            if after is not (before := self.watch.gradients.get(id(tensor), after)):
                tensor.grad = before
        self.capture.undo()
        self.writes, others = undo(self.walk)
        return others

    def _reason(self, error: BaseException) -> str:
        trace = error.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        place = self.watch.place or culprit(trace.tb_frame if trace else None)
        reason = str(error) if isinstance(error, Refusal) else f"it raised {error!r}"
        return f"{reason}, in {place}" if place else reason

    def _for_argument(self, value: Any) -> trees.Build | None:
        if type(value) is Tensor:
            if value.requires_grad:
                raise Refusal("it takes a tensor that has a gradient")
            value = self._new_input(value)
        elif type(value) in (int, float):
            value = self.formulas.new_input(value)
        elif trees.parts_of(value) is not None:
            return None
        return lambda _: value

    def _for_entry(self, guard: Guard) -> Any:
        """Return what takes the place of a dict's entry that varies, or None."""
        value = guard.expected
        if guard.identity() not in self._varying:
            return None
        if is_number(value):
            self.number_entries[guard] = self.formulas.new_input(value)
            return self.number_entries[guard]
        if type(value) is not Tensor or value.requires_grad:
            return None
        self.tensor_entries.append(guard)
        with torch._C._DisableTorchDispatch():
            return self._new_input(value)

    def _new_input(self, tensor: Tensor) -> Tensor:
        """Return a copy, by whose storage the graph knows it."""
        copied = tensor.clone(memory_format=torch.contiguous_format)
        self.inputs.append(view := self.capture.view(copied, is_new=True))
        view.memory.slot = FIRST_FREE_SLOT + len(self.inputs) - 1
        return copied

    def defer(self, method: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        with self.watch:
            if not (owner := self.walk.old.get(id(getattr(method, "__self__", None)))):
                self.watch.refuse("it defers what is no method of a lasting object")
            owner.can_be_replaced = False
            self.deferred.append((method, trees.builder(arguments, _as_it_is_now)(None)))

    def guards(self) -> list[Guard]:
        """Return the guards but for those on inputs, and on what is only overwritten."""
        written = {write.variables.guards.get((ENTRY, write.key)) for write in self.writes}
        dropped = {*self.number_entries, *self.tensor_entries, *(written & self.walk.only_stored)}
        return [guard for guard in self.walk.guards if guard not in dropped]

    def is_idempotent(self, guards: Iterable[Guard]) -> bool:
        """Return True if nothing that the method writes bears on what a second call would do."""
        written = {(write.variables, write.key): write.value for write in self.writes}
        if self.tensor_entries or any(key not in variables.before for variables, key in written):
            return False
        for guard, number in self.number_entries.items():
            value = written.get((guard.watched, guard.key), number)
            is_alike = value.__class__ is number.__class__ and not self.formulas.uses(number)
            if value is not number and not is_alike:
                return False
        return not any(g.key == "grad" or (g.watched, g.key) in written for g in guards)


def _may_raise(node: object) -> bool:
    return isinstance(node, TorchCall) and bool(node.reads)


def _as_it_is_now(value: Any) -> trees.Build | None:
    if isinstance(value, Tensor):
        value = value.detach().clone()
    elif trees.parts_of(value) is not None:
        return None
    return lambda _: value
