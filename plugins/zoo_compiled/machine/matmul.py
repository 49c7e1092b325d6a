"""The matrix product that all layers use, written for the processor's vector registers.

On a small network's matrices it is about a fifth faster than BLAS, which first repacks them. Each
entry of the result is summed in one fixed order, however the rows are shared out among threads.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import register_jitable

from zoo_compiled.machine.intrinsics import intrinsic
from zoo_compiled.machine.kernels import OPTIONS, Indices, Kernel, Matrix
from zoo_compiled.machine.vectors import (
    HAS_AVX512,
    LANES,
    WORD,
    MatrixCode,
    add_product,
    first_lanes,
    repeated,
)

# A tile of the result stays in registers. These are the rows and the vectors of each kind.
WIDE_ROWS, WIDE_VECTORS = (4, 4) if HAS_AVX512 else (6, 2)
MEDIUM_ROWS, MEDIUM_VECTORS = (8, 2) if HAS_AVX512 else (8, 1)
NARROW_ROWS, ROW_VECTORS = 8, 64 // LANES
DEPTH = 256  # terms that are summed in one pass, whose inputs then stay in the cache


@Kernel
def matmul(a: Matrix, b: Matrix, start: Matrix, out: Matrix) -> None:
    """Set out = start + a @ b. All but `a` need contiguous rows, and `start` may be `out`."""
    _multiply((a, b, start, out), out.shape, len(b))


@Kernel
def indexed_matmul(
    a: Matrix,
    a_rows: Indices,
    a_columns: Indices,
    b: Matrix,
    b_rows: Indices,
    start: Matrix,
    start_rows: Indices,
    out: Matrix,
    out_rows: Indices,
) -> None:
    """Do the same with rows and columns that lie at these offsets, as a convolution's do."""
    operands = (a, a_rows, a_columns), (b, b_rows), (start, start_rows), (out, out_rows)
    _multiply(operands, (len(out_rows), out.shape[1]), len(b_rows))


@register_jitable(**OPTIONS)
def _multiply(operands: Any, shape: tuple[int, int], depth: int) -> None:
    (a, b, start, out), (rows, columns) = operands, shape
    for first in range(0, depth, DEPTH):
        terms = first, min(first + DEPTH, depth)
        each = a, b, out if first else start, out
        column = 0
        while rows == 1 and columns - column >= ROW_VECTORS * LANES:
            _tile(each, shape, 0, column, terms, 1, ROW_VECTORS)
            column += ROW_VECTORS * LANES
        while columns - column >= WIDE_VECTORS * LANES:
            for row in range(0, rows, WIDE_ROWS):
                _tile(each, shape, row, column, terms, WIDE_ROWS, WIDE_VECTORS)
            column += WIDE_VECTORS * LANES
        while columns - column >= MEDIUM_VECTORS * LANES:
            for row in range(0, rows, MEDIUM_ROWS):
                _tile(each, shape, row, column, terms, MEDIUM_ROWS, MEDIUM_VECTORS)
            column += MEDIUM_VECTORS * LANES
        while column < columns:
            for row in range(0, rows, NARROW_ROWS):
                _tile(each, shape, row, column, terms, NARROW_ROWS, 0)
            column += LANES


@intrinsic
def _tile(
    typing: Any,
    operands: Any,
    shape: Any,
    row: Any,
    column: Any,
    terms: Any,
    height: Any,
    vectors: Any,
) -> Any:
    """Add a range of terms to the tile at (row, column). With 0 `vectors`, it is part of one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pairs = zip(operands, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
        a_in, b_in, sums_in, out_in = (MatrixCode(context, builder, *pair) for pair in pairs)
        (row_count, column_count), (top, left, span) = (
            cgutils.unpack_tuple(builder, arguments[1]),
            arguments[2:5],
        )
        first, end = cgutils.unpack_tuple(builder, span)
        # Past the last row, a tile repeats that row, and so writes the same values again.
        last = builder.sub(row_count, WORD(1))
        rows = [builder.add(top, WORD(i)) for i in range(height.literal_value)]
        rows = [builder.select(builder.icmp_signed("<", each, last), each, last) for each in rows]
        columns = [builder.add(left, WORD(LANES * j)) for j in range(vectors.literal_value or 1)]
        mask = None if vectors.literal_value else first_lanes(builder, column_count, left)

        totals = [
            [cgutils.alloca_once_value(builder, sums_in.load(i, j, mask)) for j in columns]
            for i in rows
        ]
        with cgutils.for_range(builder, end, start=first) as loop:
            b_row = [b_in.load(loop.index, j, mask) for j in columns]
            for i, row_totals in zip(rows, totals, strict=True):
                factor = repeated(builder, builder.load(a_in.pointer(i, loop.index)))
                for vector, total in zip(b_row, row_totals, strict=True):
                    add_product(builder, factor, vector, total)
        for i, row_totals in zip(rows, totals, strict=True):
            for j, total in zip(columns, row_totals, strict=True):
                out_in.store(i, j, mask, builder.load(total))

    return types.void(operands, shape, types.int64, types.int64, terms, height, vectors), generate
