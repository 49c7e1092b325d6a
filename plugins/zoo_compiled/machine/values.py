"""Expressions on one element, from which the loops in `loops.py` are generated."""

from typing import Any

BOOL, UINT8, INT32, INT64 = "bool", "uint8", "int32", "int64"
FLOAT32, FLOAT64 = "float32", "float64"
ITEM_SIZES = {BOOL: 1, UINT8: 1, INT32: 4, INT64: 8, FLOAT32: 4, FLOAT64: 8}
FLOATS = FLOAT32, FLOAT64


class Value:
    """The result of the operation `op` on `inputs`. A literal or a load has a `detail` instead.

    Both sides of an operator have one dtype. A plain number takes that of the other side.
    """

    __slots__ = "detail", "dtype", "inputs", "op"

    def __init__(self, op: str, dtype: str, *inputs: "Value", detail: Any = None) -> None:
        self.op, self.dtype, self.inputs, self.detail = op, dtype, inputs, detail

    def to(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        if self.op == "cast" and self.inputs[0].dtype == BOOL:
            return self.inputs[0].to(dtype)
        return self.ne(0) if dtype == BOOL else Value("cast", dtype, self)

    def call(self, op: str, *others: "Operand", dtype: str = "") -> "Value":
        return Value(op, dtype or self.dtype, self, *map(self.alike, others))

    def alike(self, other: "Operand") -> "Value":
        return other if isinstance(other, Value) else literal(other, self.dtype)

    def __add__(self, other: "Operand") -> "Value":
        return self.call("add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.call("sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.alike(other) - self

    def __mul__(self, other: "Operand") -> "Value":
        return self.call("mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.call("div", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.alike(other) / self

    def __and__(self, other: "Operand") -> "Value":
        return self.call("and", other)

    def __or__(self, other: "Operand") -> "Value":
        return self.call("or", other)

    def __xor__(self, other: "Operand") -> "Value":
        return self.call("xor", other)

    def __invert__(self) -> "Value":
        return self ^ (-1 if self.dtype != BOOL else 1)

    def __neg__(self) -> "Value":
        return self.call("neg") if self.dtype in FLOATS else 0 - self

    def __abs__(self) -> "Value":
        return self.call("fabs") if self.dtype in FLOATS else where(self < 0, -self, self)

    def __lt__(self, other: "Operand") -> "Value":
        return self.call("lt", other, dtype=BOOL)

    def __le__(self, other: "Operand") -> "Value":
        return self.call("le", other, dtype=BOOL)

    def __gt__(self, other: "Operand") -> "Value":
        return self.alike(other) < self

    def __ge__(self, other: "Operand") -> "Value":
        return self.alike(other) <= self

    def eq(self, other: "Operand") -> "Value":
        return self.call("eq", other, dtype=BOOL)

    def ne(self, other: "Operand") -> "Value":
        return self.call("ne", other, dtype=BOOL)

    __radd__, __rmul__ = __add__, __mul__


Operand = Value | float


def literal(number: float, dtype: str) -> Value:
    return Value("literal", dtype, detail=float(number) if dtype in FLOATS else int(number))


def where(condition: Value, chosen: Operand, other: Operand) -> Value:
    typed = chosen if isinstance(chosen, Value) else other
    assert isinstance(typed, Value)
    return Value("select", typed.dtype, condition.to(BOOL), *map(typed.alike, (chosen, other)))


def maximum(a: Value, b: Operand) -> Value:
    """Return the larger one, or NaN if either is, as torch does."""
    b = a.alike(b)
    return where(a < b if b.op == "literal" else (a < b) | b.ne(b), b, a)


def minimum(a: Value, b: Operand) -> Value:
    b = a.alike(b)
    return where(b < a if b.op == "literal" else (b < a) | b.ne(b), b, a)
