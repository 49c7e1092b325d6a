"""A matrix product that skips the zeros of its left factor.

ReLU zeroes half or more of a layer's outputs, and of the gradients that go back through it. Each
entry of the result is summed in one fixed order, as in `matmul`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from zoo_compiled.machine.intrinsics import intrinsic
from zoo_compiled.machine.kernels import Indices, Kernel, Matrix
from zoo_compiled.machine.vectors import (
    FLOAT,
    HAS_AVX512,
    LANES,
    WORD,
    MatrixCode,
    add_product,
    matrices,
    repeated,
)

# A panel of the right factor has these rows and columns, and stays in the first-level cache.
VECTORS = 8
DEPTH, WIDTH = 32 if HAS_AVX512 else 64, VECTORS * LANES


@Kernel
def sparse_matmul(
    a: Matrix, b: Matrix, start: Matrix, out: Matrix, panel: Matrix, nonzero: Indices
) -> None:
    """Set out = start + a @ b. `panel` and `nonzero`, with an entry for each row, are scratch.

    `b` needs at least DEPTH rows, and a multiple of WIDTH columns.
    """
    for first in range(0, len(b), DEPTH):
        sums, terms = out if first else start, min(len(b) - first, DEPTH)
        overlap = DEPTH - terms  # the last terms are read with some that are done
        for row in range(len(out)):
            nonzero[row] = _nonzero_bits(a, row, first - overlap) >> np.uint64(overlap)
        for column in range(0, out.shape[1], WIDTH):
            for k in range(terms):
                _pack(b, first + k, column, panel, k)
            for row in range(len(out)):
                _add_terms(a, panel, sums, out, row, first, column, nonzero[row])


@intrinsic
def _nonzero_bits(typing: Any, a: Any, row: Any, first: Any) -> Any:
    """Return a bit for each of DEPTH entries, which is set unless the entry is 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a_in, entries = MatrixCode(context, builder, a, arguments[0]), ir.VectorType(FLOAT, DEPTH)
        values = builder.load(a_in.pointer(arguments[1], arguments[2], entries), align=4)
        nonzero = builder.fcmp_unordered("!=", values, entries(None))
        return builder.zext(builder.bitcast(nonzero, ir.IntType(DEPTH)), WORD)

    return types.uint64(a, types.int64, types.int64), generate


def _offsets(builder: Any, column: Any) -> list[Any]:
    return [builder.add(column, WORD(LANES * j)) for j in range(VECTORS)]


@intrinsic
def _pack(typing: Any, b: Any, row: Any, column: Any, panel: Any, k: Any) -> Any:
    """Copy a row of the panel. In place, its rows would compete for the same few cache sets."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        b_in, panel_in = (
            MatrixCode(context, builder, signature.args[i], arguments[i]) for i in (0, 3)
        )
        for source, target in zip(
            _offsets(builder, arguments[2]), _offsets(builder, WORD(0)), strict=True
        ):
            panel_in.store(arguments[4], target, None, b_in.load(arguments[1], source))

    return types.void(b, types.int64, types.int64, panel, types.int64), generate


@intrinsic
def _add_terms(
    typing: Any,
    a: Any,
    panel: Any,
    sums: Any,
    out: Any,
    row: Any,
    first: Any,
    column: Any,
    nonzero: Any,
) -> Any:
    """Add the panel's rows to a row of the result, each times its entry of `a` unless that is 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a_in, panel_in, sums_in, out_in = matrices(context, builder, signature, arguments[:4])
        i, first_term, left, bits = arguments[4:]
        columns, factors = _offsets(builder, left), a_in.pointer(i, first_term)
        remaining = cgutils.alloca_once_value(builder, bits)
        totals = [cgutils.alloca_once_value(builder, sums_in.load(i, j)) for j in columns]
        vectors = builder.bitcast(panel_in.pointer(WORD(0), WORD(0)), totals[0].type)

        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        with builder.goto_block(test):
            terms = builder.load(remaining)
            builder.cbranch(builder.icmp_unsigned("!=", terms, WORD(0)), body, end)
        with builder.goto_block(body):
            k = builder.cttz(terms, ir.IntType(1)(1))
            factor = repeated(builder, builder.load(builder.gep(factors, [k])))
            panel_row = builder.gep(vectors, [builder.mul(k, WORD(VECTORS))])
            for j, total in enumerate(totals):
                vector = builder.load(builder.gep(panel_row, [WORD(j)]), align=4)
                add_product(builder, factor, vector, total)
            builder.store(builder.and_(terms, builder.sub(terms, WORD(1))), remaining)
            builder.branch(test)
        builder.position_at_end(end)
        for j, total in zip(columns, totals, strict=True):
            out_in.store(i, j, None, builder.load(total))

    return types.void(a, panel, sums, out, *[types.int64] * 4), generate
