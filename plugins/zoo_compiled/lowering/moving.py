"""The operators that fill, copy, join and index tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo_compiled.graph.nodes import load
from zoo_compiled.graph.views import View
from zoo_compiled.lowering.builder import Builder, Unsupported
from zoo_compiled.machine.values import BOOL, FLOATS, INT64, UINT8, Value, literal, where

FEW_PLACES = (
    64  # up to which comparing each with an index beats a write that takes a lane at a time
)


def _value(source: View | float, dtype: str) -> Value:
    return load(source).to(dtype) if isinstance(source, View) else literal(source, dtype)


def _storing(argument: int) -> Callable[..., object]:
    return lambda graph, out, *given: graph.store(out, _value(given[argument], out.dtype))


def _filling(number: float) -> Callable[..., object]:
    return lambda graph, out, *_: graph.store(out, number)


def _select(view: View, axis: int, index: int) -> View:
    others = [each for each in range(len(view.shape)) if each != axis]
    return view.narrow(axis, index, index + 1).axes(others)


def cat(graph: Builder, out: View, parts: Sequence[View], dim: int) -> None:
    axis, start = dim % len(out.shape), 0
    for part in (part for part in parts if part.size):
        graph.store(out.narrow(axis, start, start := start + part.shape[axis]), load(part))


def stack(graph: Builder, out: View, parts: Sequence[View], dim: int) -> None:
    for index, part in enumerate(parts):
        graph.store(_select(out, dim % len(out.shape), index), load(part))


def select_backward(graph: Builder, out: View, part: View, _: Any, dim: int, index: int) -> None:
    graph.store(out, 0)
    graph.store(_select(out, dim % len(out.shape), index % out.shape[dim]), load(part))


def slice_backward(
    graph: Builder, out: View, part: View, _: Any, dim: int, start: int, end: int, step: int
) -> None:
    axis = dim % len(out.shape)
    first = slice(start, end).indices(out.shape[axis])[0]
    graph.store(out, 0)
    place = out.narrow(axis, first, first + part.shape[axis])
    strides = tuple(
        stride * (step if each == axis else 1) for each, stride in enumerate(out.strides)
    )
    graph.store(place._replace(strides=strides), load(part))


def gather(graph: Builder, out: View, x: View, dim: int, index: View, *_: object) -> None:
    if not (x.shape and index.shape):
        raise Unsupported
    axis = dim % len(x.shape)
    offsets = graph.checked(load(index).to(INT64), x.shape[axis]) * x.strides[axis]
    graph.store(out, Value("load", x.dtype, offsets, detail=x.indexed(axis, out.shape)))


def index_select(graph: Builder, out: View, x: View, dim: int, index: View) -> None:
    if len(index.shape) != 1 or not x.shape:
        raise Unsupported
    along = index.axes([0 if each == dim % len(x.shape) else None for each in range(len(x.shape))])
    gather(graph, out, x, dim, along)


def _scatter(
    adds: bool, graph: Builder, out: View, x: View, dim: int, index: View, source: View | float
) -> None:
    if not (x.shape and index.shape) or (adds and out.dtype == BOOL):
        raise Unsupported
    axis = dim % len(x.shape)
    if isinstance(source, View):
        source = source._replace(shape=index.shape)
    place, value = graph.checked(load(index).to(INT64), x.shape[axis]), _value(source, out.dtype)
    one_each = tuple(1 if each == axis else size for each, size in enumerate(x.shape))
    if index.shape == one_each and x.shape[axis] <= FEW_PLACES:
        is_hit = graph.positions(x.shape, axis).eq(place)
        graph.store(out, where(is_hit, load(x) + value if adds else value, load(x)))
        return
    if out != x:
        graph.store(out, load(x))
    target, offsets = out.indexed(axis, index.shape), place * out.strides[axis]
    graph.write("add_at" if adds else "store", target, value, offsets, shape=index.shape)


def _indexed(
    graph: Builder, x: View, indices: Sequence[View | None], rank: int
) -> tuple[View, Value]:
    """Return `x` with the result's axes, and the offsets that adjacent integer indices give."""
    given = {axis: index for axis, index in enumerate(indices) if index}
    first, end = min(given), max(given) + 1
    if end - first != len(given) or any(i.dtype in (BOOL, UINT8, *FLOATS) for i in given.values()):
        raise Unsupported
    trailing = range(end, len(x.shape))
    offsets = literal(0, INT64)
    for axis, index in given.items():
        place = load(index.axes([*range(len(index.shape)), *[None] * len(trailing)])).to(INT64)
        place = graph.checked(where(place < 0, place + x.shape[axis], place), x.shape[axis])
        offsets += place * x.strides[axis]
    view = x.axes([*range(first), *[None] * (rank - first - len(trailing)), *trailing])
    return view._replace(reach=tuple((x.shape[axis], x.strides[axis]) for axis in given)), offsets


def index(graph: Builder, out: View, x: View, indices: Sequence[View | None]) -> None:
    view, offsets = _indexed(graph, x, indices, len(out.shape))
    graph.store(out, Value("load", x.dtype, offsets, detail=view))


def index_put(
    graph: Builder, out: View, x: View, indices: Sequence[View | None], values: View, adds: bool
) -> None:
    given = [index.shape for index in indices if index]
    common = np.broadcast_shapes(*given)
    view, offsets = _indexed(graph, out, indices, len(x.shape) - len(given) + len(common))
    first = next(axis for axis, index in enumerate(indices) if index)
    shape = (*view.shape[:first], *common, *view.shape[first + len(common) :])
    if len(values.shape) > len(shape) or (adds and out.dtype == BOOL):
        raise Unsupported
    if out != x:
        graph.store(out, load(x))
    graph.write(
        "add_at" if adds else "store", view, _value(values, out.dtype), offsets, shape=shape
    )


def index_add(
    graph: Builder, out: View, x: View, dim: int, index: View, source: View, alpha: float
) -> None:
    if alpha != 1 or len(index.shape) != 1 or not x.shape:
        raise Unsupported
    along = index.axes([0 if each == dim % len(x.shape) else None for each in range(len(x.shape))])
    _scatter(True, graph, out, x, dim, along.broadcast(source.shape), source)


MOVING: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("clone.default", "_to_copy.default", "scalar_tensor.default"), _storing(0)),
    **dict.fromkeys(("copy.default", "fill.Scalar", "fill.Tensor"), _storing(1)),
    **dict.fromkeys(("full.default", "full_like.default"), _storing(1)),
    "new_full.default": _storing(2),
    **{f"{name}.default": _filling(0) for name in ("zero", "zeros", "zeros_like", "new_zeros")},
    **{f"{name}.default": _filling(1) for name in ("ones", "ones_like", "new_ones")},
    "cat.default": cat,
    "stack.default": stack,
    "select_backward.default": select_backward,
    "slice_backward.default": slice_backward,
    "gather.default": gather,
    "index_select.default": index_select,
    "index.Tensor": index,
    "index_put.default": index_put,
    "_index_put_impl.default": lambda *given: index_put(*given[:-1]),
    "index_add.default": index_add,
    "scatter.src": partial(_scatter, False),
    "scatter.value": partial(_scatter, False),
    "scatter_add.default": partial(_scatter, True),
}
