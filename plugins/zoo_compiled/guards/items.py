"""Lets a recorded method work with `tensor.item()`, as long as it does not branch on that."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from zoo_compiled.guards.symbols import ARITHMETIC, Symbol, as_tensor

ON_TENSORS = {getattr(operator, name) for name in (*ARITHMETIC, "neg", "pos", "abs")}
LIKE_TORCHS = "exp", "log", "sqrt", "cos", "sin", "tanh"


class Item(Symbol):
    """A number that the program computes. Its arithmetic is torch's, in Python's precision."""

    __slots__ = "_refuse", "tensor"

    def __init__(self, tensor: Tensor, refuse: Callable[[str], NoReturn]) -> None:
        dtype = torch.float64 if tensor.is_floating_point() else torch.int64
        self.tensor, self._refuse = tensor.detach().reshape(()).to(dtype, copy=True), refuse

    def kind(self) -> type:
        return float if self.tensor.is_floating_point() else int

    def apply(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        name = getattr(function, "__name__", "")
        if function is float:
            return Item(self.tensor.double(), self._refuse)
        if function not in ON_TENSORS and name not in LIKE_TORCHS:
            self.fixed()
        is_whole_power = name == "pow" and type(arguments[1]) is int and arguments[1] >= 0
        gives_floats = name in ("truediv", "pow", *LIKE_TORCHS) and not is_whole_power
        tensors = [as_tensor(each, torch.float64, gives_floats) for each in arguments]
        return Item(
            (getattr(torch, name) if name in LIKE_TORCHS else function)(*tensors), self._refuse
        )

    def fixed(self, function: Callable[..., Any] = operator.pos, *others: Any) -> Any:
        self._refuse("its Python depends on a tensor's value")

    def as_tensor(self, dtype: torch.dtype) -> Tensor:
        return self.tensor.to(dtype)
