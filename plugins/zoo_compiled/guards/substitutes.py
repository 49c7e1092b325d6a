"""What takes the place of a few functions while a method is recorded.

The true ones would ask a symbol or a tensor for its value, and so fix that in the recording.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from zoo.recording import computed
from zoo_compiled.guards.symbols import as_tensor, is_symbol

OF_MATH = "exp", "log", "log2", "log10", "sqrt", "cos", "sin", "tanh", "pow", "floor", "ceil"


class _Converter(type):
    """The substitute for a built-in class, which still serves `isinstance`."""

    original: type
    convert: Callable[..., Any]

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.original)

    def __call__(cls, *arguments: Any) -> Any:
        return cls.convert(*arguments) if len(arguments) == 1 else cls.original(*arguments)


def _float(value: Any) -> Any:
    return computed(float, value.item() if isinstance(value, Tensor) else value)


def _type(value: Any) -> Any:
    return value.kind() if is_symbol(value) else type(value)


def _making_tensors(
    original: Callable[..., Tensor], data: Any, *others: Any, **named: Any
) -> Tensor:
    if not is_symbol(data):
        return original(data, *others, **named)
    dtype = original(data.kind()(0), *others, **named).dtype
    return as_tensor(data, torch.float64).to(dtype, copy=True)


def _one_hot(original: Callable[..., Tensor], tensor: Tensor, num_classes: int = -1) -> Tensor:
    """torch's own checks the range by reading values, which a replay's index check does instead."""
    if num_classes < 1 or tensor.dtype != torch.int64:
        return original(tensor, num_classes)
    return tensor.new_zeros(*tensor.shape, num_classes).scatter_(-1, tensor[..., None], 1)


_PAIRS: list[tuple[Any, Any]] = [
    *((function, partial(computed, function)) for function in map(partial(getattr, math), OF_MATH)),
    *(
        (function, partial(_making_tensors, function))
        for function in (torch.tensor, torch.as_tensor)
    ),
    (functional.one_hot, partial(_one_hot, functional.one_hot)),
]
SUBSTITUTES = {id(original): substitute for original, substitute in _PAIRS}
CONVERTERS = {
    kind.__name__: _Converter(
        kind.__name__, (), {"original": kind, "convert": staticmethod(convert)}
    )
    for kind, convert in ((float, _float), (type, _type))
}
