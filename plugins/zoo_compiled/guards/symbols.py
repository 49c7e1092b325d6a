"""The base of what takes a number's place while a method is recorded."""

import operator
from abc import abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zoo.recording import Varying

ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
BITWISE = "and", "or", "xor", "lshift", "rshift"
COMPARISONS = "lt", "le", "gt", "ge", "eq", "ne"
# The functions of torch that take a tensor wherever they take a number, without their underscores.
TAKE_TENSORS = {*ARITHMETIC, *COMPARISONS, *(way + name for way in "ri" for name in ARITHMETIC)}
TAKE_TENSORS |= {"div", "rdiv", "idiv", "true_divide", "lerp", "where", "masked_fill", "fill"}
TAKE_TENSORS |= {"clamp", "clip", "clamp_min", "clamp_max", "foreach_mul", "foreach_div"}
FACTORS = dict.fromkeys(("add", "sub"), "alpha") | dict.fromkeys(("addcmul", "addcdiv"), "value")


def is_number(value: object) -> bool:
    """Return False for a symbol, which `isinstance` would take for a number."""
    return issubclass(type(value), Real) and type(value) is not bool


def is_symbol(value: object) -> bool:
    return issubclass(type(value), Symbol)


class Symbol(Varying):
    """It is no subclass of float, whose value compiled code could read unseen."""

    __slots__ = ()

    @abstractmethod
    def kind(self) -> type: ...

    @abstractmethod
    def fixed(self, function: Callable[..., Any] = operator.pos, *others: Any) -> Any:
        """Return the value of `function(self, *others)`, on which the recording then depends."""

    @abstractmethod
    def as_tensor(self, dtype: torch.dtype) -> Tensor: ...

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind()

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **named: Any) -> Any:
        if method == "__call__" and not named and all(is_number(x) or is_symbol(x) for x in inputs):
            return self.apply(function, inputs)
        return getattr(function, method)(*_replaced(inputs, _fixed), **named)

    def clip(self, low: Any, high: Any, out: None = None) -> Any:
        """`np.clip` looks for this method."""
        return self.apply(np.clip, (self, low, high))

    def __array__(self, *arguments: Any, **named: Any) -> NDArray[Any]:
        return np.asarray(np.array(self.fixed(), *arguments, **named))

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, args, kwargs = function.__name__.strip("_"), list(args), dict(kwargs or {})
        is_double = any(isinstance(each, Tensor) and each.dtype == torch.float64 for each in args)

        def tensor(number: Any) -> Tensor:
            return as_tensor(number, torch.float64 if is_double else torch.float32)

        if name in FACTORS and len(args) > 1 and is_symbol(kwargs.get(FACTORS[name])):
            args[1] = args[1] * kwargs.pop(FACTORS[name])
        elif name == "fused_adam":
            kwargs["lr"] = _replaced(kwargs["lr"], tensor)
        elif function is torch._foreach_lerp_:
            return [start.lerp_(end, args[2]) for start, end in zip(*args[:2], strict=True)]
        elif name in ("full", "full_like", "new_full") and args and is_symbol(args[-1]):
            return function(*args[:-1], args[-1].kind()(0), **kwargs).fill_(args[-1])
        elif name in ("clamp", "clip"):  # its bounds are both numbers, or both tensors
            args[1:], kwargs = _replaced((args[1:], kwargs), tensor, is_number)
        args, kwargs = _replaced((args, kwargs), tensor if name in TAKE_TENSORS else _fixed)
        return function(*args, **kwargs)


def as_tensor(number: Any, floats: torch.dtype, is_float: bool = False) -> Tensor:
    """Return a number or a symbol as a tensor with no axes. An int stays one, unless `is_float`."""
    dtype = torch.int64 if isinstance(number, int) and not is_float else floats
    return (
        number.as_tensor(dtype) if is_symbol(number) else torch.scalar_tensor(number, dtype=dtype)
    )


def _fixed(symbol: Symbol) -> Any:
    return symbol.fixed()


def _replaced(
    value: Any, replace: Callable[[Any], Any], is_meant: Callable[[Any], bool] = is_symbol
) -> Any:
    if is_meant(value):
        return replace(value)
    if type(value) is dict:
        return {key: _replaced(each, replace, is_meant) for key, each in value.items()}
    if type(value) is slice:
        return slice(*_replaced((value.start, value.stop, value.step), replace, is_meant))
    if type(value) in (list, tuple):
        return type(value)(_replaced(each, replace, is_meant) for each in value)
    return value


def _operator(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Symbol, *others: Any) -> Any:
        if not all(is_number(each) or is_symbol(each) or type(each) is bool for each in others):
            return NotImplemented
        return self.apply(function, (*others, self) if is_reflected else (self, *others))

    return method


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: self.fixed(function, *others)


for _name in *ARITHMETIC, *BITWISE, *COMPARISONS, "neg", "pos", "abs":
    setattr(Symbol, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
for _name in *ARITHMETIC, *BITWISE:
    setattr(
        Symbol, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), is_reflected=True)
    )
for _function in bool, int, float, operator.index, hash, repr, str, format:
    setattr(Symbol, f"__{_function.__name__}__", _conversion(_function))
Symbol.__round__ = _operator(round)  # type: ignore[attr-defined]
