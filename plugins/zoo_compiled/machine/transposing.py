"""Transposes a matrix, in square blocks that stay in the vector registers."""

from typing import Any

from llvmlite import ir
from numba import types

from zoo_compiled.machine.intrinsics import intrinsic
from zoo_compiled.machine.kernels import Kernel, Matrix
from zoo_compiled.machine.vectors import INT, LANES, WORD, MatrixCode


@Kernel
def transpose(source: Matrix, out: Matrix) -> None:
    rows, columns = source.shape
    whole_rows, whole_columns = rows - rows % LANES, columns - columns % LANES
    for j in range(0, whole_columns, LANES):
        for i in range(0, whole_rows, LANES):
            _block(source, out, i, j)
    for j in range(columns):
        for i in range(whole_rows if j < whole_columns else 0, rows):
            out[j, i] = source[i, j]


@intrinsic
def _block(typing: Any, source: Any, out: Any, row: Any, column: Any) -> Any:
    """Swap the off-diagonal quarters of each 2x2 square, then of each 4x4 square, and so on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source_in = MatrixCode(context, builder, source, arguments[0])
        out_in = MatrixCode(context, builder, out, arguments[1])
        top, left = arguments[2:]
        rows = [source_in.load(builder.add(top, WORD(i)), left) for i in range(LANES)]
        for half in (2**power for power in range(LANES.bit_length() - 1)):
            # A shuffle numbers the lanes of its second vector from LANES on.
            upper = [LANES + j - half if j & half else j for j in range(LANES)]
            for i in (i for i in range(LANES) if not i & half):
                pair = rows[i], rows[i + half]
                rows[i], rows[i + half] = (
                    builder.shuffle_vector(*pair, ir.VectorType(INT, LANES)(lanes))
                    for lanes in (upper, [j + half for j in upper])
                )
        for j, vector in enumerate(rows):
            out_in.store(builder.add(left, WORD(j)), top, None, vector)

    return types.void(source, out, types.int64, types.int64), generate
