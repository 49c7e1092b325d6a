"""What kernels need and numba lacks: atomic integers, and calls through an address."""

import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

# numba's annotations would count each function's `typing` among the arguments of its calls.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic(prefer_literal=True)
WORD = ir.IntType(64)
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def _word_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


@intrinsic
def peek(typing: Any, address: Any, index: Any) -> Any:
    """Return an entry of the int64 array at `address`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.gep(_word_at(builder, arguments[0]), [arguments[1]]))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def poke(typing: Any, address: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], builder.gep(_word_at(builder, arguments[0]), [arguments[1]]))

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def load(typing: Any, address: Any) -> Any:
    """Return the int64 at `address`, which another thread may be writing."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_word_at(builder, arguments[0]), "acquire", 8)

    return types.int64(types.int64), generate


@intrinsic
def store(typing: Any, address: Any, value: Any) -> Any:
    """Write an int64. A thread that loads it also sees all that this thread wrote before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store_atomic(arguments[1], _word_at(builder, arguments[0]), "release", 8)

    return types.void(types.int64, types.int64), generate


@intrinsic
def increment(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.atomic_rmw("add", _word_at(builder, arguments[0]), WORD(1), "acq_rel")

    return types.void(types.int64), generate


@intrinsic
def compare_and_swap(typing: Any, address: Any, expected: Any, value: Any) -> Any:
    """Write `value` and return True, if `address` still holds `expected`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _word_at(builder, arguments[0])
        return builder.extract_value(builder.cmpxchg(pointer, *arguments[1:], "seq_cst"), 1)

    return types.boolean(types.int64, types.int64, types.int64), generate


@intrinsic
def pause(typing: Any) -> Any:
    """Tell the processor that this thread is waiting, so that it does not slow the core's other."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if IS_X86:
            kind, name = ir.FunctionType(ir.VoidType(), []), "llvm.x86.sse2.pause"
            builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])

    return types.void(), generate


@intrinsic
def call(typing: Any, function: Any, argument: Any) -> Any:
    """Call the C function `void f(int64)` at the address `function`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [WORD])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.void(types.int64, types.int64), generate


@intrinsic
def ask(typing: Any, function: Any, first: Any, second: Any) -> Any:
    """Return the result of the C function `int64 f(int64, int64)`, which may ignore `second`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(WORD, [WORD, WORD])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


@intrinsic
def unpack(typing: Any, address: Any, layout: Any) -> Any:
    """Read a tuple of the type `layout` from the words at `address`, as `Kernel` packs them."""
    result = layout.instance_type

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words, values, offset = _word_at(builder, arguments[0]), [], 0
        for kind in result:
            size = 1 + 2 * kind.ndim if isinstance(kind, types.Array) else 1
            first, *rest = (
                builder.load(builder.gep(words, [WORD(offset + index)])) for index in range(size)
            )
            offset += size
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder)
                data, item = builder.inttoptr(first, array.data.type), kind.dtype
                item_size = context.get_abi_sizeof(context.get_data_type(item))
                shape, strides = rest[: kind.ndim], rest[kind.ndim :]
                populate_array(array, data, shape, strides, item_size, meminfo=None)
                values.append(array._getvalue())
            else:
                values.append(first)
        return context.make_tuple(builder, result, values)

    return result(types.int64, layout), generate
