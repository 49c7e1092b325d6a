"""The operators that reduce along axes, and those that are built on such reductions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from zoo_compiled.graph.nodes import load
from zoo_compiled.graph.views import View
from zoo_compiled.lowering.builder import Builder, Unsupported
from zoo_compiled.machine.values import BOOL, FLOAT32, INT32, Value, where

Axes = int | Sequence[int] | None
LONGEST_SORT = 128  # each entry is compared with all others


def _axes(x: View, dim: Axes) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return [each % len(x.shape) for each in dims] if x.shape else []


def _kept(out: View, x: View, axes: list[int]) -> View:
    """Return `out` with a size of 1 along the axes that were reduced."""
    if len(out.shape) == len(x.shape):
        return out
    remaining = iter(range(len(out.shape)))
    return out.axes([None if axis in axes else next(remaining) for axis in range(len(x.shape))])


def _mean(graph: Builder, value: Value, x: View, axes: list[int], correction: float = 0) -> Value:
    count = max(math.prod(x.shape[axis] for axis in axes) - correction, 0)
    return graph.reduced("sum", value, x.shape, axes) / count


def _reduce(op: str, graph: Builder, out: View, x: View, dim: Axes = None, *_: object) -> None:
    kept, value = _kept(out, x, _axes(x, dim)), load(x).to(out.dtype)
    if out.dtype == BOOL:
        graph.store(kept, graph.reduced(op, value.to(INT32), x.shape, _axes(x, dim)))
    else:
        graph.write(op, kept, value, shape=x.shape)


def mean(graph: Builder, out: View, x: View, dim: Axes = None, *_: object) -> None:
    axes = _axes(x, dim)
    graph.store(_kept(out, x, axes), _mean(graph, load(x).to(out.dtype), x, axes))


def _variance(
    has_root: bool, graph: Builder, out: View, x: View, dim: Axes, correction: Any, _: bool
) -> None:
    axes = _axes(x, dim)
    shift = load(x) - graph.stored(_mean(graph, load(x), x, axes), _kept(out, x, axes).shape)
    variance = _mean(graph, shift * shift, x, axes, 1 if correction is None else correction)
    graph.store(_kept(out, x, axes), variance.call("sqrt") if has_root else variance)


def norm(graph: Builder, out: View, x: View, order: float, dim: Axes, *_: object) -> None:
    if order not in (1, 2):
        raise Unsupported
    axes, value = _axes(x, dim), load(x).to(out.dtype)
    total = graph.reduced("sum", value * value if order == 2 else abs(value), x.shape, axes)
    graph.store(_kept(out, x, axes), total.call("sqrt") if order == 2 else total)


def _best(op: str, graph: Builder, outs: Sequence[View], x: View, dim: int, *_: object) -> None:
    """Give the extreme value, and the first place that has it."""
    if dim is None or x.dtype == BOOL or not x.shape:
        raise Unsupported
    (axis,), value = _axes(x, dim), load(x)
    values, places = (_kept(out, x, [axis]) for out in outs)
    graph.write(op, values, value, shape=x.shape)
    is_best = value.eq(load(values)) | value.ne(value)
    place = where(is_best, graph.positions(x.shape, axis).to(INT32), x.shape[axis] - 1)
    graph.store(places, graph.reduced("min", place, x.shape, [axis]))


def _best_place(op: str, graph: Builder, out: View, x: View, dim: int, _: bool) -> None:
    _best(op, graph, [View.new(out.shape, x.dtype), out], x, dim)


def _shifted(graph: Builder, x: View, axes: list[int]) -> tuple[Value, Value]:
    """Return the maximum, or 0 if that is infinite, and the sum of exp(x - that)."""
    highest = graph.reduced("max", load(x), x.shape, axes)
    highest = graph.stored(where(abs(highest).eq(math.inf), 0, highest), highest.detail.shape)
    return highest, graph.reduced("sum", (load(x) - highest).call("exp"), x.shape, axes)


def logsumexp(graph: Builder, out: View, x: View, dim: Axes, _: bool) -> None:
    if x.dtype != out.dtype:
        raise Unsupported
    highest, total = _shifted(graph, x, axes := _axes(x, dim))
    graph.store(_kept(out, x, axes), highest + total.call("log"))


def log_softmax(graph: Builder, out: View, x: View, dim: int, _: bool) -> None:
    highest, total = _shifted(graph, x, _axes(x, dim))
    graph.store(out, load(x) - highest - graph.stored(total.call("log"), total.detail.shape))


def softmax(graph: Builder, out: View, x: View, dim: int, _: bool) -> None:
    highest, total = _shifted(graph, x, _axes(x, dim))
    graph.store(out, (load(x) - highest).call("exp") / total)


def layer_norm(
    graph: Builder,
    outs: Sequence[View],
    x: View,
    shape: Sequence[int],
    weight: View | None,
    bias: View | None,
    eps: float,
) -> None:
    (out, centre, scale), axes = outs, _axes(x, range(-len(shape), 0))
    shift = load(x) - load(graph.store(centre, _mean(graph, load(x), x, axes)))
    graph.store(scale, 1 / (_mean(graph, shift * shift, x, axes) + eps).call("sqrt"))
    value = shift * load(scale) * load(weight) if weight else shift * load(scale)
    graph.store(out, value + load(bias) if bias else value)


def layer_norm_backward(
    graph: Builder,
    outs: Sequence[View | None],
    upstream: View,
    x: View,
    shape: Sequence[int],
    centre: View,
    scale: View,
    weight: View | None,
    *_: object,
) -> None:
    (at_x, at_weight, at_bias), axes = outs, _axes(x, range(-len(shape), 0))
    normalized = (load(x) - load(centre)) * load(scale)
    if at_x:
        gradient = load(upstream) * load(weight) if weight else load(upstream)
        average, along = (
            graph.stored(_mean(graph, each, x, axes), centre.shape)
            for each in (gradient, gradient * normalized)
        )
        graph.store(at_x, load(scale) * (gradient - average - along * normalized))
    for out, term in (at_weight, load(upstream) * normalized), (at_bias, load(upstream)):
        if out:
            graph.write("sum", out, term, shape=x.shape)


def sort(graph: Builder, outs: Sequence[View], x: View, dim: int, descending: bool) -> None:
    """An entry's rank is the number of those that come before it. Ties keep their order."""
    if x.dtype != FLOAT32 or not x.shape or x.shape[dim] > LONGEST_SORT:
        raise Unsupported
    (axis,), last = _axes(x, dim), len(x.shape)
    bits = where(load(x).ne(load(x)), math.nan, load(x) + 0).call("bitcast", dtype=INT32)
    ordered = where(bits < 0, bits ^ 0x7FFFFFFF, bits)  # as the floats are, with NaN last
    keys = graph.stored(~ordered if descending else ordered, x.shape).detail
    pairs = (*x.shape, x.shape[axis])
    own = load(keys.axes([*range(last), None]))
    other = load(keys.axes([*(None if each == axis else each for each in range(last)), axis]))
    places = (
        graph.stored(graph.positions(pairs, each).to(INT32), _only(pairs, each))
        for each in (last, axis)
    )
    is_before = (other < own) | (other.eq(own) & (next(places) < next(places)))
    ranks = graph.reduced("sum", is_before.to(INT32), pairs, [last]).detail.axes(range(last))
    for out, value in zip(outs, (load(x), graph.positions(x.shape, axis)), strict=True):
        offsets = load(ranks).to("int64") * out.strides[axis]
        graph.write("store", out.indexed(axis, x.shape), value, offsets, shape=x.shape)


def _only(shape: Sequence[int], axis: int) -> list[int]:
    return [size if each == axis else 1 for each, size in enumerate(shape)]


def _whole(lower: Callable[..., None]) -> Callable[..., None]:
    return lambda graph, out, x, *_: lower(graph, out, x)


REDUCING: dict[str, Callable[..., None]] = {
    "sum.default": _whole(partial(_reduce, "sum")),
    "sum.dim_IntList": partial(_reduce, "sum"),
    "mean.default": _whole(mean),
    "mean.dim": mean,
    **dict.fromkeys(("amax.default", "max.default", "any.default"), partial(_reduce, "max")),
    **dict.fromkeys(("amin.default", "min.default", "all.default"), partial(_reduce, "min")),
    "any.dim": partial(_reduce, "max"),
    "all.dim": partial(_reduce, "min"),
    "max.dim": partial(_best, "max"),
    "min.dim": partial(_best, "min"),
    "argmax.default": partial(_best_place, "max"),
    "argmin.default": partial(_best_place, "min"),
    "var.correction": partial(_variance, False),
    "std.correction": partial(_variance, True),
    "linalg_vector_norm.default": norm,
    "logsumexp.default": logsumexp,
    "_log_softmax.default": log_softmax,
    "_softmax.default": softmax,
    "native_layer_norm.default": layer_norm,
    "native_layer_norm_backward.default": layer_norm_backward,
    "sort.default": sort,
    "sort.stable": lambda graph, outs, x, _, *rest: sort(graph, outs, x, *rest),
}
