"""Generates the machine code that moves and multiplies a matrix's vectors."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
LANES = 16 if HAS_AVX512 else 8  # floats in a vector
FLOAT, INT, WORD = ir.FloatType(), ir.IntType(32), ir.IntType(64)
VECTOR, MASK = ir.VectorType(FLOAT, LANES), ir.VectorType(ir.IntType(1), LANES)


class MatrixCode:
    """Generates the loads and stores of a matrix's vectors. A `mask` leaves out lanes."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        """It is an array, or a tuple of one with its rows' offsets and perhaps its columns'."""
        is_indexed = isinstance(kind, types.BaseTuple)
        values = cgutils.unpack_tuple(builder, value) if is_indexed else [value]
        array, *self._tables = (
            context.make_array(each)(context, builder, part)
            for each, part in zip(kind if is_indexed else [kind], values, strict=True)
        )
        self._builder, self._data = builder, array.data
        self._strides = cgutils.unpack_tuple(builder, array.strides)

    def pointer(self, row: Any, column: Any, kind: Any = FLOAT) -> Any:
        builder, (row_stride, column_stride) = self._builder, self._strides
        step = column_stride if kind is FLOAT else WORD(4)
        offsets = [builder.mul(row, row_stride), builder.mul(column, step)]
        for axis, table in enumerate(self._tables):
            offsets[axis] = builder.load(builder.gep(table.data, [(row, column)[axis]]))
        start = builder.bitcast(self._data, ir.IntType(8).as_pointer())
        return builder.bitcast(builder.gep(start, [builder.add(*offsets)]), kind.as_pointer())

    def load(self, row: Any, column: Any, mask: Any = None) -> Any:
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


def matrices(context: Any, builder: Any, signature: Any, arguments: Any) -> list[MatrixCode]:
    """Return the code for `arguments`, which are an intrinsic's first ones."""
    pairs = zip(signature.args, arguments, strict=False)
    return [MatrixCode(context, builder, kind, value) for kind, value in pairs]


def add_product(builder: Any, factor: Any, vector: Any, total: Any) -> None:
    """Add factor * vector to the variable `total`."""
    multiply_add = _function(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, [VECTOR] * 3)
    builder.store(builder.call(multiply_add, [factor, vector, builder.load(total)]), total)


def _function(builder: Any, name: str, result: Any, parameters: list[Any]) -> Any:
    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, parameters), name)


def repeated(builder: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    blank = ir.VectorType(value.type, LANES)(None)
    first_lane = ir.VectorType(INT, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(blank, value, INT(0)), blank, first_lane)


def first_lanes(builder: Any, columns: Any, column: Any) -> Any:
    """Return a mask of the lanes from `column` on that lie within a row of `columns`."""
    remaining = repeated(builder, builder.trunc(builder.sub(columns, column), INT))
    return builder.icmp_signed("<", ir.VectorType(INT, LANES)(list(range(LANES))), remaining)
