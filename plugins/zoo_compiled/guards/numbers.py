"""Lets a number change from one replay to the next, as a learning rate or a counter does.

While a method is recorded, a `Number` takes the number's place. Python's arithmetic on it is noted
as formulas, a branch on it as a condition, and torch gets it as a tensor.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zoo_compiled.guards.symbols import Symbol, is_number

ANY = object()  # what is expected of a formula that is no condition


class Formula(NamedTuple):
    inputs: int  # a bit for each that it depends on
    place: int
    function: Callable[..., Any]
    arguments: list[int]  # their places
    expected: object


def _raises(function: Callable[..., Any], *arguments: Any) -> type | None:
    try:
        function(*arguments)
    except Exception as error:
        return type(error)
    return None


class Formulas:
    """The numbers that a recording depends on, and all that Python worked out from them."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._inputs: list[tuple[int, type, int]] = []
        self._steps: list[Formula] = []
        self._depends_on: list[int] = []  # for each value, a bit for each input
        self._results: dict[Hashable, Any] = {}  # so that nothing is worked out twice
        self._stale = 0  # the inputs that have changed since all was last worked out
        self._arrays: dict[tuple[int, torch.dtype], NDArray[Any]] = {}  # which tensors read

    def new_input(self, value: Any) -> "Number":
        self._inputs.append((len(self.values), type(value), bit := 1 << len(self._inputs)))
        return Number(self, self._hold(value, bit))

    def _hold(self, value: Any, depends_on: int = 0) -> int:
        self._depends_on.append(depends_on)
        self.values.append(value)
        return len(self.values) - 1

    def note(self, function: Callable[..., Any], arguments: Sequence[Any], is_fixed: bool) -> Any:
        """Return a formula's result. If `is_fixed`, the recording holds only while that stays."""
        places = [
            each.place if type(each) is Number else self._constant(each) for each in arguments
        ]
        if (key := (function, is_fixed, *places)) not in self._results:
            self._results[key] = self._new_formula(function, places, is_fixed)
        return self._results[key]

    def _constant(self, value: Any) -> int:
        if (key := (type(value).__name__, repr(value))) not in self._results:
            self._results[key] = self._hold(value)
        return int(self._results[key])

    def _new_formula(self, function: Callable[..., Any], places: list[int], is_fixed: bool) -> Any:
        try:
            result = function(*(self.values[place] for place in places))
        except Exception:  # which the code may catch, so the recording holds only while it raises
            self._new_formula(partial(_raises, function), places, is_fixed=True)
            raise
        is_fixed = is_fixed or not is_number(result)
        inputs = reduce(operator.or_, map(self._depends_on.__getitem__, places))
        place, expected = self._hold(result, inputs), result if is_fixed else ANY
        self._steps.append(Formula(inputs, place, function, places, expected))
        return result if is_fixed else Number(self, place)

    def tensor(self, place: int, dtype: torch.dtype) -> Tensor:
        array = np.array(self.values[place], str(dtype).removeprefix("torch."))
        array = self._arrays.setdefault((place, dtype), array)
        return torch.from_numpy(array)

    def uses(self, number: "Number") -> bool:
        in_tensors = (place for place, _ in self._arrays)
        in_formulas = (place for step in self._steps for place in step.arguments)
        return number.place in {*in_tensors, *in_formulas}

    def hold_for(self, inputs: Sequence[Any]) -> bool:
        """Work everything out for these inputs, and return True if each condition is as it was."""
        values = self.values
        for (place, kind, bit), value in zip(self._inputs, inputs):  # noqa: B905
            if value is not values[place]:
                if type(value) is not kind:
                    return False
                values[place] = value
                self._stale |= bit
        if not (stale := self._stale):
            return True
        try:
            for depends_on, place, function, places, expected in self._steps:
                if depends_on & stale:
                    result = function(*map(values.__getitem__, places))
                    if type(result) is not type(values[place]) or (
                        expected is not ANY and result != expected
                    ):
                        return False
                    values[place] = result
            for (place, _), array in self._arrays.items():
                if self._depends_on[place] & stale:
                    array.fill(values[place])
        except (ArithmeticError, TypeError, ValueError):  # which the code itself will now raise
            return False
        self._stale = 0
        return True


class Number(Symbol):
    __slots__ = "formulas", "place"

    def __init__(self, formulas: Formulas, place: int) -> None:
        self.formulas, self.place = formulas, place

    def kind(self) -> type:
        return type(self.formulas.values[self.place])

    def apply(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        for each in arguments:
            if issubclass(type(each), Symbol) and type(each) is not Number:
                return each.apply(function, arguments)
        return self.formulas.note(function, arguments, is_fixed=False)

    def fixed(self, function: Callable[..., Any] = operator.pos, *others: Any) -> Any:
        return self.formulas.note(function, (self, *others), is_fixed=True)

    def as_tensor(self, dtype: torch.dtype) -> Tensor:
        return self.formulas.tensor(self.place, dtype)
