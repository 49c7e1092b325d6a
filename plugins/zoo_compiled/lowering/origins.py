"""Names each result by how it was computed from a batch's rows, whatever their number.

Where an update's result has the name of one in a rollout's steps, it need not be computed again.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from zoo_compiled.graph.views import Memory, View
from zoo_compiled.lowering.pointwise import POINTWISE

COSTLY = "addmm", "mm", "convolution"
# These treat each row by itself. So do cat and stack, wherever their result has as many rows.
BY_ROW = {
    *POINTWISE,
    *COSTLY,
    "clone",
    "_to_copy",
    "copy",
    "cat",
    "stack",
    "native_layer_norm",
    "arange",
}


class Unnamed(Exception):
    pass


class Origins:
    def __init__(self, numbers: dict[Hashable, int], columns: Mapping[str, View]) -> None:
        """`numbers` has a number for each name, which all recordings share."""
        self._numbers = numbers
        self._rows = max((view.shape[0] for view in columns.values() if view.shape), default=0)
        self._names: dict[Memory, int | None] = {}
        self._has_rows = {view.memory for view in columns.values()}
        self._costly: dict[Memory, View] = {}
        for column, view in columns.items():
            self._names[view.memory] = self._number(column)

    def _number(self, name: Hashable) -> int:
        return self._numbers.setdefault(name, len(self._numbers))

    def note(self, operator: Any, name: str, arguments: Any, written: Iterable[View]) -> None:
        """Name what an operator has written."""
        written, self._reads_rows = list(written), False
        try:
            if name not in BY_ROW:
                raise Unnamed
            inputs = self._describe(arguments)
            if self._reads_rows:
                self._has_rows.update(view.memory for view in written)
            numbers = [
                self._number((operator, inputs, i, self._place(v))) for i, v in enumerate(written)
            ]
        except Unnamed:
            self._names |= dict.fromkeys(view.memory for view in written)
            return
        self._names |= zip((view.memory for view in written), numbers, strict=True)
        if name in COSTLY and self._reads_rows and written[0].memory.is_temporary:
            self._costly[written[0].memory] = written[0]

    def _describe(self, value: Any) -> Hashable:
        if isinstance(value, View):
            memory = value.memory
            self._reads_rows |= memory in self._has_rows
            lasting = ("at", memory.owner.data_ptr()) if memory.owner else None
            if (name := self._names.get(memory, lasting)) is None:
                raise Unnamed
            return name, self._place(value)
        return tuple(map(self._describe, value)) if isinstance(value, list) else repr(value)

    def _place(self, view: View) -> Hashable:
        if view.memory not in self._has_rows:
            return view[1:]
        if self._rows < 2 or view.shape[:1] != (self._rows,) or view.period(0) != view.memory.size:
            raise Unnamed
        return view.dtype, view.offset, view.shape[1:], view.strides

    def costly_results(self) -> dict[int, View]:
        """Return the products and convolutions by the names that they have in the end."""
        named = ((self._names[memory], view) for memory, view in self._costly.items())
        return {name: view for name, view in named if name is not None}
