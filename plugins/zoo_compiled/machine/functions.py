"""exp, log, tanh and their kin in float32, from arithmetic that works on whole vectors.

Each is within a few units in the last place, and keeps NaN, so that a run that diverges is noticed.
"""

import math
from collections.abc import Callable, Sequence

from zoo_compiled.machine.values import FLOAT32, INT32, Value, maximum, minimum, where

MANTISSA_BITS, EXPONENT_BIAS = 23, 127
# log(2) in two parts. The first has so few bits that its product with an exponent is exact.
LOG_2_HIGH = 355 / 512
LOG_2_LOW = math.log(2) - LOG_2_HIGH
SATURATED = 9.0  # beyond this, tanh is 1 in float32
INVERSE_FACTORIALS = [1 / math.factorial(n) for n in range(8)]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients begin with the constant."""
    total = x.alike(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.call("fmuladd", x, coefficient)
    return total


def _clip(x: Value, low: float, high: float) -> Value:
    return minimum(maximum(x, low), high)


def _power_of_two(exponent: Value) -> Value:
    return (exponent + EXPONENT_BIAS).call("shl", MANTISSA_BITS).call("bitcast", dtype=FLOAT32)


def exp(x: Value) -> Value:
    """Write x as n log(2) + r, and take r's Taylor series. As two factors, 2^n can overflow."""
    x = _clip(x, -104, 89)
    n = (x * math.log2(math.e)).call("rint")
    rest = n.call("fmuladd", -LOG_2_LOW, n.call("fmuladd", -LOG_2_HIGH, x))
    whole = n.to(INT32)
    half = whole.call("ashr", 1)
    return _polynomial(rest, INVERSE_FACTORIALS) * _power_of_two(half) * _power_of_two(whole - half)


def expm1(x: Value) -> Value:
    return where(abs(x) < 0.35, x * _polynomial(x, INVERSE_FACTORIALS[1:]), exp(x) - 1)


def log(x: Value) -> Value:
    """Write x as m 2^n with m near 1. Then log(m) is 2 artanh(s), for s = (m - 1) / (m + 1)."""
    bits, root_half = x.call("bitcast", dtype=INT32), 0x3F3504F3  # the bits of sqrt(1 / 2)
    n = (bits - root_half).call("ashr", MANTISSA_BITS)
    m = (bits - n.call("shl", MANTISSA_BITS)).call("bitcast", dtype=FLOAT32)
    s = (m - 1) / (m + 1)
    of_m = s * _polynomial(s * s, [2 / odd for odd in range(1, 11, 2)])
    result = where(x < math.inf, n.to(FLOAT32).call("fmuladd", math.log(2), of_m), x)
    return where(x > 0, result, where(x.eq(0), x.alike(-math.inf), math.nan))


def log1p(x: Value) -> Value:
    """The second factor undoes the rounding of 1 + x."""
    rounded = 1 + x
    correction = where(rounded.eq(x), 1, x / (rounded - 1))
    return where(rounded.eq(1), x, log(rounded) * correction)


def tanh(x: Value) -> Value:
    """p / q is Lambert's continued fraction for t = tanh(x / 2), and tanh(x) is 2t / (1 + t^2)."""
    half = 0.5 * _clip(x, -SATURATED, SATURATED)
    square = half * half
    p = half * _polynomial(square, [135135, 17325, 378, 1])
    q = _polynomial(square, [135135, 62370, 3150, 28])
    return _clip(2 * p * q / p.call("fmuladd", p, q * q), -1, 1)


def erf(x: Value) -> Value:
    """Take the Taylor series near 0, and else formula 7.1.26 of Abramowitz and Stegun (1964)."""
    square, t = x * x, 1 / abs(x).call("fmuladd", 0.3275911, 1)
    terms = [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
    far = (1 - t * _polynomial(t, terms) * exp(-square)).call("copysign", x)
    series = [2 / math.pi**0.5 * (-1) ** n * INVERSE_FACTORIALS[n] / (2 * n + 1) for n in range(5)]
    return where(square < 0.1, x * _polynomial(square, series), far)


IN_FLOAT32: dict[str, Callable[[Value], Value]] = {
    function.__name__: function for function in (exp, expm1, log, log1p, tanh, erf)
}
