"""The operators that work on each element by itself. Their arguments are in torch's order."""

import math
from collections.abc import Callable
from typing import Any

from zoo_compiled.graph.nodes import load
from zoo_compiled.graph.views import View
from zoo_compiled.lowering.builder import Builder, Unsupported
from zoo_compiled.machine.values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    ITEM_SIZES,
    Value,
    literal,
    maximum,
    minimum,
    where,
)


def _is(value: Value, number: float) -> bool:
    return value.op == "literal" and bool(value.detail == number)


def _scaled(x: Value, factor: Value) -> Value:
    return x if _is(factor, 1) else x * factor


def _clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    x = maximum(x, low) if low else x
    return minimum(x, high) if high else x


def _power(x: Value, exponent: Value) -> Value:
    for whole, product in (0, x.alike(1)), (1, x), (2, x * x), (3, x * x * x):
        if _is(exponent, whole):
            return product
    root = _of_floats("sqrt")(x)
    for special, result in (0.5, root), (-0.5, 1 / root), (-1, 1 / x), (-2, 1 / (x * x)):
        if _is(exponent, special):
            return result
    return x.call("pow", exponent)


def _of_floats(op: str) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        if x.dtype != FLOAT32 and (x.dtype != FLOAT64 or op in ("expm1", "log1p", "tanh", "erf")):
            raise Unsupported
        return x.call(op)

    return function


def _sign(x: Value) -> Value:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + (-x).call("exp"))


def _softplus(x: Value, beta: Value, threshold: Value) -> Value:
    scaled = _scaled(x, beta)
    smooth = _of_floats("log1p")(scaled.call("exp"))
    return where(scaled > threshold, x, smooth if _is(beta, 1) else smooth / beta)


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
        return 0.5 * x * (1 + _of_floats("tanh")(inner))
    return 0.5 * x * (1 + _of_floats("erf")(x * math.sqrt(0.5)))


def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return where(x > 0, x, alpha * _of_floats("expm1")(x * input_scale)) * scale


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    """A weight of 1 gives exactly `end`."""
    step = end - start
    return where(abs(weight) < 0.5, start + weight * step, end - step * (1 - weight))


def _nan_to_num(x: Value, nan: Value | None, high: Value | None, low: Value | None) -> Value:
    if x.dtype != FLOAT32:
        raise Unsupported
    largest = (2 - 2**-23) * 2.0**127
    finite = where(x.eq(math.inf), high or largest, where(x.eq(-math.inf), low or -largest, x))
    return where(x.ne(x), nan or 0, finite)


LIKE_LLVM = "exp", "expm1", "log", "log1p", "tanh", "erf", "sqrt", "sin", "cos", "floor", "ceil"
POINTWISE: dict[str, Callable[..., Value]] = {
    **{name: _of_floats(name) for name in LIKE_LLVM},
    "add": lambda a, b, alpha: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha: b - _scaled(a, alpha),
    "mul": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "div": Value.__truediv__,
    "addcmul": lambda a, b, c, value: a + _scaled(b, value) * c,
    "addcdiv": lambda a, b, c, value: a + _scaled(b, value) / c,
    "lerp": _lerp,
    "pow": _power,
    "neg": Value.__neg__,
    "abs": Value.__abs__,
    "sign": _sign,
    "sgn": _sign,
    "round": _of_floats("rint"),
    "trunc": _of_floats("trunc"),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.call("sqrt"),
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "hardtanh": _clamp,
    "nan_to_num": _nan_to_num,
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "lt": Value.__lt__,
    "le": Value.__le__,
    "gt": Value.__gt__,
    "ge": Value.__ge__,
    "eq": Value.eq,
    "ne": Value.ne,
    "isnan": lambda x: x.ne(x),
    "bitwise_and": Value.__and__,
    "bitwise_or": Value.__or__,
    "bitwise_xor": Value.__xor__,
    "bitwise_not": Value.__invert__,
    "logical_and": lambda a, b: a.to(BOOL) & b.to(BOOL),
    "logical_or": lambda a, b: a.to(BOOL) | b.to(BOOL),
    "logical_not": lambda x: ~x.to(BOOL),
    "relu": lambda x: maximum(x, 0),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": _softplus,
    "mish": lambda x: x * _of_floats("tanh")(_softplus(x, x.alike(1), x.alike(20))),
    "gelu": _gelu,
    "elu": _elu,
    "threshold_backward": lambda gradient, x, limit: where(x <= limit, 0, gradient),
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
}
COMPARISONS = (
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "isnan",
    "logical_and",
    "logical_or",
    "logical_not",
)
MAKE_ZEROS = "relu", "threshold_backward"


def lower(graph: Builder, name: str, out: View, arguments: list[Any]) -> None:
    function = POINTWISE[name]
    views = [each for each in arguments if isinstance(each, View)]
    dtype = _common_dtype(arguments) if name in COMPARISONS else out.dtype
    is_narrowed = any(view.shape and view.dtype == FLOAT64 != dtype for view in views)
    if function.__code__.co_argcount != len(arguments) or is_narrowed:  # another overload
        raise Unsupported
    graph.store(out, function(*(_operand(each, dtype) for each in arguments)))
    out.memory.has_zeros = name in MAKE_ZEROS


def _operand(argument: Any, dtype: str) -> Any:
    if isinstance(argument, View):
        return load(argument).to(dtype)
    return literal(argument, dtype) if isinstance(argument, int | float) else argument


def _common_dtype(arguments: list[Any]) -> str:
    """Follow torch: a number or a tensor with no axes counts only if it is of a higher kind."""

    def rank(argument: Any) -> tuple[int, int, int, str]:
        if isinstance(argument, View):
            dtype, weight = argument.dtype, 2 if argument.shape else 1
        else:
            dtype, weight = {bool: BOOL, int: INT64}.get(type(argument), FLOAT32), 0
        return (dtype in FLOATS) + (dtype != BOOL), weight, ITEM_SIZES[dtype], dtype

    return max(map(rank, arguments))[-1]
