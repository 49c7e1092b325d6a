"""Describes a loop nest, and chooses the order of its loops."""

import math
from typing import Any, NamedTuple

from zoo_compiled.machine.functions import IN_FLOAT32
from zoo_compiled.machine.values import ITEM_SIZES
from zoo_compiled.machine.vectors import LANES

REDUCTIONS = "sum", "max", "min"
WRITES = "store", "add_at", *REDUCTIONS
WIDEST_STRIDE = 8  # elements. Beyond it, each lane is loaded or stored by itself.
COSTS = dict.fromkeys(IN_FLOAT32, 20) | {"div": 5, "sqrt": 8, "literal": 0}  # or else 1
COSTS |= dict.fromkeys(("sin", "cos", "pow"), 20 * LANES)  # the C library takes one lane at a time


class Step(NamedTuple):
    """An operation on the results of earlier steps. A load's or a write's `detail` is its array.

    The last input of a load or a store may be an offset in bytes.
    """

    op: str
    dtype: str
    inputs: tuple[int, ...] = ()
    detail: Any = None

    @property
    def is_access(self) -> bool:
        return self.op == "load" or self.op in WRITES


class Nest(NamedTuple):
    """`strides` has each array's bytes along each axis. A reduction has 0 where it reduces."""

    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    steps: tuple[Step, ...]


def arranged(nest: Nest) -> tuple[Nest, int]:
    """Return the nest with as few loops as can be, and the lanes of a vector in the innermost."""
    by_axis = [
        (size, tuple(strides[axis] for strides in nest.strides))
        for axis, size in enumerate(nest.shape)
        if size > 1
    ]
    loops: list[tuple[int, tuple[int, ...]]] = []
    for size, strides in sorted(by_axis, key=lambda loop: -max(loop[1])):
        if loops and loops[-1][1] == tuple(size * stride for stride in strides):
            size *= loops.pop()[0]
        loops.append((size, strides))
    loops = loops or [(1, (0,) * len(nest.strides))]
    has_repeats = any(step.op == "add_at" for step in nest.steps)  # which lanes cannot add up
    if not has_repeats:
        loops.append(loops.pop(min(range(len(loops)), key=lambda i: _cost(nest, *loops[i]))))
    sizes, by_loop = zip(*loops, strict=True)
    lanes = 1 if has_repeats else _lanes(sizes[-1])
    return Nest(sizes, tuple(zip(*by_loop, strict=True)), nest.steps), lanes


def _lanes(size: int) -> int:
    return min(LANES, 1 << (size - 1).bit_length())


def _cost(nest: Nest, size: int, strides: tuple[int, ...]) -> float:
    """Estimate the time for each element if the loop with these strides is the innermost."""
    per_vector, per_loop, varies = 1, 2, list[bool]()
    for step in nest.steps:
        varies.append(any(varies[index] for index in step.inputs))
        if step.is_access:
            apart = strides[step.detail] // ITEM_SIZES[step.dtype]
            is_gather = apart > WIDEST_STRIDE or (step.op == "load" and varies[-1])
            per_vector += 3 * LANES if is_gather else 3 * apart if apart > 1 else apart
            per_loop += 10 if step.op in REDUCTIONS and not apart else 0
            varies[-1] |= apart > 0
        elif varies[-1]:
            per_vector += COSTS.get(step.op, 1)
    return (per_vector * math.ceil(size / _lanes(size)) + per_loop) / size
