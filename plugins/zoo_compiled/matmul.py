"""The matrix product that all layers use, written for the processor's vector registers.

On a small network's matrices it is about a fifth faster than BLAS, which first repacks them. Each
entry of the result is summed in one fixed order, however the rows are shared out among threads.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from zoo_compiled.intrinsics import intrinsic
from zoo_compiled.kernels import Kernel, Strided

HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
LANES = 16 if HAS_AVX512 else 8  # floats in a vector
# A tile of the result stays in registers. These are the rows and the vectors of each kind.
WIDE_ROWS, WIDE_VECTORS = (4, 4) if HAS_AVX512 else (6, 2)
MEDIUM_ROWS, MEDIUM_VECTORS = (8, 2) if HAS_AVX512 else (8, 1)
NARROW_ROWS = 8
DEPTH = 256  # terms that are summed in one pass, whose inputs then stay in the cache

FLOAT, INT, WORD = ir.FloatType(), ir.IntType(32), ir.IntType(64)
VECTOR, MASK = ir.VectorType(FLOAT, LANES), ir.VectorType(ir.IntType(1), LANES)


@Kernel
def matmul(a: Strided, b: Strided, start: Strided, out: Strided) -> None:
    """Set out = start + a @ b. All but `a` need contiguous rows, and `start` may be `out`."""
    rows, columns = out.shape
    for first in range(0, len(b), DEPTH):
        terms, sums = (first, min(first + DEPTH, len(b))), out if first else start
        column = 0
        while columns - column >= WIDE_VECTORS * LANES:
            for row in range(0, rows, WIDE_ROWS):
                _tile(a, b, sums, out, row, column, terms, WIDE_ROWS, WIDE_VECTORS)
            column += WIDE_VECTORS * LANES
        while columns - column >= MEDIUM_VECTORS * LANES:
            for row in range(0, rows, MEDIUM_ROWS):
                _tile(a, b, sums, out, row, column, terms, MEDIUM_ROWS, MEDIUM_VECTORS)
            column += MEDIUM_VECTORS * LANES
        while column < columns:
            for row in range(0, rows, NARROW_ROWS):
                _tile(a, b, sums, out, row, column, terms, NARROW_ROWS, 0)
            column += LANES


@intrinsic
def _tile(
    typing: Any,
    a: Any,
    b: Any,
    sums: Any,
    out: Any,
    row: Any,
    column: Any,
    terms: Any,
    height: Any,
    vectors: Any,
) -> Any:
    """Add a range of terms to the tile at (row, column). With 0 `vectors`, it is part of one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a_in, b_in, sums_in, out_in = (
            _Matrix(builder, context.make_array(kind)(context, builder, value))
            for kind, value in zip(signature.args[:4], arguments[:4], strict=True)
        )
        top, left, span = arguments[4:7]
        first, end = cgutils.unpack_tuple(builder, span)
        # Past the last row, a tile repeats that row, and so writes the same values again.
        last = builder.sub(out_in.shape[0], WORD(1))
        rows = [builder.add(top, WORD(i)) for i in range(height.literal_value)]
        rows = [builder.select(builder.icmp_signed("<", each, last), each, last) for each in rows]
        columns = [builder.add(left, WORD(LANES * j)) for j in range(vectors.literal_value or 1)]
        mask = None if vectors.literal_value else _first_lanes(builder, out_in.shape[1], left)

        totals = [
            [cgutils.alloca_once_value(builder, sums_in.load(i, j, mask)) for j in columns]
            for i in rows
        ]
        multiply_add = _function(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, [VECTOR] * 3)
        with cgutils.for_range(builder, end, start=first) as loop:
            b_row = [b_in.load(loop.index, j, mask) for j in columns]
            for i, row_totals in zip(rows, totals, strict=True):
                factor = _repeated(builder, builder.load(a_in.pointer(i, loop.index)))
                for vector, total in zip(b_row, row_totals, strict=True):
                    added = builder.call(multiply_add, [factor, vector, builder.load(total)])
                    builder.store(added, total)
        for i, row_totals in zip(rows, totals, strict=True):
            for j, total in zip(columns, row_totals, strict=True):
                out_in.store(i, j, mask, builder.load(total))

    return types.void(a, b, sums, out, types.int64, types.int64, terms, height, vectors), generate


class _Matrix:
    """Generates the loads and stores of a matrix's vectors. A `mask` leaves out lanes."""

    def __init__(self, builder: Any, array: Any) -> None:
        self._builder, self._data = builder, array.data
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self._strides = cgutils.unpack_tuple(builder, array.strides)

    def pointer(self, row: Any, column: Any, kind: Any = FLOAT) -> Any:
        builder, (row_stride, column_stride) = self._builder, self._strides
        step = column_stride if kind is FLOAT else WORD(4)
        offset = builder.add(builder.mul(row, row_stride), builder.mul(column, step))
        start = builder.bitcast(self._data, ir.IntType(8).as_pointer())
        return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())

    def load(self, row: Any, column: Any, mask: Any) -> Any:
        builder, pointer = self._builder, self.pointer(row, column, VECTOR)
        if mask is None:
            return builder.load(pointer, align=4)
        parameters = [pointer.type, INT, MASK, VECTOR]
        load = _function(builder, f"llvm.masked.load.v{LANES}f32.p0", VECTOR, parameters)
        return builder.call(load, [pointer, INT(4), mask, VECTOR(None)])

    def store(self, row: Any, column: Any, mask: Any, vector: Any) -> None:
        builder, pointer = self._builder, self.pointer(row, column, VECTOR)
        if mask is None:
            builder.store(vector, pointer, align=4)
            return
        parameters = [VECTOR, pointer.type, INT, MASK]
        store = _function(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), parameters)
        builder.call(store, [vector, pointer, INT(4), mask])


def _function(builder: Any, name: str, result: Any, parameters: list[Any]) -> Any:
    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, parameters), name)


def _repeated(builder: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    blank = ir.VectorType(value.type, LANES)(None)
    first_lane = ir.VectorType(INT, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(blank, value, INT(0)), blank, first_lane)


def _first_lanes(builder: Any, columns: Any, column: Any) -> Any:
    """Return a mask of the lanes from `column` on that lie within a row of `columns`."""
    remaining = _repeated(builder, builder.trunc(builder.sub(columns, column), INT))
    return builder.icmp_signed("<", ir.VectorType(INT, LANES)(list(range(LANES))), remaining)
