"""Runs a method once, to take down its arithmetic, its reads and its effects. It then undoes it."""

import sys
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from zoo_compiled import trees
from zoo_compiled.graph.views import View
from zoo_compiled.guards import watching
from zoo_compiled.guards.numbers import Formulas
from zoo_compiled.guards.table import Guard
from zoo_compiled.lowering.capturing import Capture
from zoo_compiled.lowering.origins import Origins
from zoo_compiled.machine.programs import FIRST_FREE_SLOT
from zoo_compiled.refusals import Refusal


class Take:
    """One run of a method. Its `result`, `writes` and `deferred` calls hold that run's tensors."""

    def __init__(self, call: trees.Arguments, varying: Collection[str]) -> None:
        self._arguments = call.given
        self.formulas, self.roots = Formulas(), list(call.objects)
        self.watch = watching.Watch(self.formulas, varying, self.roots)
        self.capture = Capture(self.watch)
        self.inputs: list[View] = []
        self.deferred: list[tuple[Any, tuple[Any, ...]]] = []
        self.gradients: list[tuple[Tensor, Tensor | None]] = []  # of each old tensor, at the end

    def run(self, method: Callable[..., Any], names: dict[Hashable, int] | None) -> None:
        """Raise a `Refusal` if it cannot be replayed. With `names`, its results get `Origins`."""
        given = self._arguments[0], *trees.builder(self._arguments[1:], self._stand_in)(None)
        if names is not None:
            columns = (pair for each in given if type(each) is dict for pair in each.items())
            views = {k: self.capture.view(v) for k, v in columns if isinstance(v, Tensor)}
            self.capture.origins = Origins(names, views)
        before, modes, error = trees.leaves(given[1:]), torch.is_grad_enabled(), None
        try:
            with self.capture:
                self.result = self.watch.run(method, given)
        except (Exception, Refusal) as raised:
            error = raised
        finally:
            tensors = self.watch.walk.tensors
            self.gradients = [(tensor, watching.gradient_of(tensor)) for tensor in tensors]
            torch.set_grad_enabled(modes)
            self.capture.undo()
            self.writes = self.watch.undo()
        if error := self.capture.refusal or self.watch.refusal or error:
            reason = str(error) if isinstance(error, Refusal) else f"it raised {error!r}"
            raise Refusal(f"{reason}{self._where(error)}")
        after = trees.leaves(given[1:])
        is_written = any(self.capture.graph.versions[view.memory] for view in self.inputs)
        if is_written or not watching.is_same(after, before):
            raise Refusal("it changes one of its arguments")

    def is_idempotent(self, guards: Iterable[Guard]) -> bool:
        """Return True if nothing that the method writes bears on what a second call would do."""
        written = {(write.variables, write.key): write.value for write in self.writes}
        if any(key not in variables.before for variables, key in written):
            return False
        for guard, number in self.watch.walk.stand_ins.items():
            value = written.get((guard.watched, guard.key), number)
            if value is not number and (
                self.formulas.uses(number) or value.__class__ is not number.__class__
            ):
                return False
        return not any(g.key == "grad" or (g.watched, g.key) in written for g in guards)

    def _where(self, error: BaseException) -> str:
        trace = error.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        place = self.watch.place or (watching.culprit(trace.tb_frame) if trace else "")
        return f", in {place}" if place else ""

    def _stand_in(self, value: Any) -> trees.Build | None:
        """Each tensor gets a storage of its own, by which the graph knows it."""
        if type(value) is Tensor:
            if value.requires_grad:
                raise Refusal("it takes a tensor that has a gradient")
            value = value.clone(memory_format=torch.contiguous_format)
            self.inputs.append(view := self.capture.view(value, is_new=True))
            view.memory.slot = FIRST_FREE_SLOT + len(self.inputs) - 1
        elif type(value) in (int, float):
            value = self.formulas.new_input(value)
        elif trees.parts_of(value) is not None:
            return None
        return lambda _: value

    def defer(self, method: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        owner = self.watch.walk.old.get(id(getattr(method, "__self__", None)))
        if owner is None:
            self.watch.refuse("it defers what is no method of a lasting object", sys._getframe())
        else:
            owner.can_be_replaced = False
        with self.watch:
            copied = trees.builder(arguments, self._as_it_is_now)(None)
        self.deferred.append((method, copied))

    def _as_it_is_now(self, value: Any) -> trees.Build | None:
        if isinstance(value, Tensor):
            value = value.detach().clone()
        elif trees.parts_of(value) is not None:
            return None
        return lambda _: value
