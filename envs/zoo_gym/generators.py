"""numpy's default generator, PCG64 (O'Neill, 2014), in a form that compiled code can draw from.

A generator is four 64-bit words: the high and the low half of its state, and of its increment.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import zoo

Words = NDArray[np.uint64]
MULTIPLIER_HIGH, MULTIPLIER_LOW = np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645)


def as_words(state: dict[str, Any]) -> tuple[int, ...]:
    """Convert from `Generator.bit_generator.state`."""
    return *divmod(state["state"]["state"], 2**64), *divmod(state["state"]["inc"], 2**64)


def as_state(words: Words) -> dict[str, Any]:
    """Convert to `Generator.bit_generator.state`."""
    high, low, increment_high, increment_low = words.tolist()
    numbers = {"state": high << 64 | low, "inc": increment_high << 64 | increment_low}
    return {"bit_generator": "PCG64", "state": numbers, "has_uint32": 0, "uinteger": 0}


@zoo.compiled(inline="always")
def _high_half_of_product(a: np.uint64, b: np.uint64) -> np.uint64:
    half, mask = np.uint64(32), np.uint64(2**32 - 1)
    first = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    second = (a & mask) * (b >> half) + (first & mask)
    return (a >> half) * (b >> half) + (first >> half) + (second >> half)


@zoo.compiled(fastmath=False, _nrt=False)
def uniform(words: Words, low: float, high: float) -> float:
    """Advance the generator, and return what `Generator.uniform` would."""
    upper = _high_half_of_product(words[1], MULTIPLIER_LOW)
    upper += words[0] * MULTIPLIER_LOW + words[1] * MULTIPLIER_HIGH
    words[1] = words[1] * MULTIPLIER_LOW + words[3]
    words[0] = upper + words[2] + np.uint64(words[1] < words[3])  # the last is the carry
    mixed, turn = words[0] ^ words[1], words[0] >> np.uint64(58)
    bits = mixed >> turn | mixed << ((np.uint64(64) - turn) & np.uint64(63))
    return float(low + (high - low) * ((bits >> np.uint64(11)) / 2.0**53))
