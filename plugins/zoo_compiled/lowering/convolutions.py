"""Lowers two-dimensional convolutions to matrix products whose rows are the images' patches.

One table has each patch's offset, and another each entry's within a patch, so nothing is copied.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo_compiled.graph.nodes import ByRows, load
from zoo_compiled.graph.views import View
from zoo_compiled.lowering.builder import Builder, Unsupported
from zoo_compiled.lowering.multiplying import copy, with_contiguous_rows, zeros
from zoo_compiled.machine.kernels import Call
from zoo_compiled.machine.matmul import indexed_matmul
from zoo_compiled.machine.values import FLOAT32

Offsets = NDArray[np.int64]
Pair = Sequence[int]
PIXELS_AT_ONCE = 256  # of a gradient that is passed over many times, and should stay in the cache


def _offsets(sizes: Sequence[int], strides: Sequence[int]) -> Offsets:
    return np.tensordot(np.array(strides, np.int64), np.indices(sizes), 1).ravel()


def _channels_last(shape: Sequence[int]) -> View:
    count, channels, height, width = shape
    return View.new((count, height, width, channels)).axes((0, 3, 1, 2))


def _matrix(view: View, columns: int = 1) -> View:
    """Return the view as the kernel takes it, which reads only its address and its columns."""
    return view._replace(shape=(1, columns), strides=(0, 4))


class _Geometry:
    """The places that a convolution of `x` reads. Tensors are [image, channel, row, column]."""

    def __init__(self, x: View, weight: View, out: View, options: Sequence[Any]) -> None:
        stride, padding, dilation, is_transposed, _, groups = options
        is_plain = len(x.shape) == 4 and not is_transposed and groups == 1
        if not is_plain or x.dtype != FLOAT32 or weight.strides != View.new(weight.shape).strides:
            raise Unsupported
        self.stride, self.padding, self.dilation = (
            np.broadcast_to(each, 2) for each in (stride, padding, dilation)
        )
        self.x, self.weight, self.pixels = x, weight, out.shape[2:]
        self.work = out.size * weight.size // weight.shape[0]

    def new_padded(self, graph: Builder) -> tuple[View, View]:
        """Return zeros with the input's shape and its padding, and the part that is the input's."""
        (count, channels, height, width), (top, left) = self.x.shape, self.padding.tolist()
        whole = graph.store(
            _channels_last((count, channels, height + 2 * top, width + 2 * left)), 0
        )
        return whole, whole.narrow(2, top, top + height).narrow(3, left, left + width)

    def padded(self, graph: Builder) -> View:
        key = self.x._replace(reach=(tuple(self.padding.tolist()),)), graph.versions[self.x.memory]
        if self.padding.any() and key not in graph.copies:
            graph.copies[key], inner = self.new_padded(graph)
            graph.store(inner, load(self.x))
        return graph.copies.get(key, self.x)

    def patches(self, x: View, images: int) -> Offsets:
        return _offsets((images, *self.pixels), (x.strides[0], *(x.strides[2:] * self.stride)))

    def entries(self, x: View) -> Offsets:
        """Return the offsets within a patch, in the order of a filter's weights."""
        return _offsets(self.weight.shape[1:], (x.strides[1], *(x.strides[2:] * self.dilation)))

    def places(self, out: View, images: int) -> Offsets:
        return _offsets((images, *self.pixels), (out.strides[0], *out.strides[2:]))


def _filters(weight: View) -> View:
    """Return weights as [filter, entry]."""
    count = weight.shape[0]
    return weight._replace(shape=(count, weight.size // count), strides=(weight.strides[0], 4))


def convolution(
    graph: Builder, out: View, x: View, weight: View, bias: View | None, *options: Any
) -> None:
    geometry, (count, filters, *_) = _Geometry(x, weight, out, options), out.shape
    x, right = geometry.padded(graph), with_contiguous_rows(graph, _filters(weight).T)
    result = out if out.is_contiguous_along(1) else _channels_last(out.shape)
    start = with_contiguous_rows(graph, bias.axes((None, 0))) if bias else zeros(1, filters)

    def calls(images: View, right_part: View, first: View, written: View) -> list[Call]:
        patches = geometry.patches(x, images.shape[0])
        return [
            indexed_matmul(
                *(_matrix(images), patches, geometry.entries(x)),
                *(_matrix(right_part), _offsets(right.shape[:1], right.strides[:1])),
                *(_matrix(first), np.zeros_like(patches)),
                *(_matrix(written, filters), geometry.places(result, images.shape[0])),
            )
        ]

    views = x, right.axes((None, 0, 1)), start.axes((None, 1)), result
    *reads, written = (view.by_rows((count,)) for view in views)
    graph.add(ByRows(reads, [written], geometry.work, calls))
    if result != out:
        graph.store(out, load(result))


def convolution_backward(
    graph: Builder,
    outs: Sequence[View | None],
    upstream: View,
    x: View,
    weight: View,
    _: object,
    *options: Any,
) -> None:
    geometry, (at_x, at_weight, at_bias) = _Geometry(x, weight, upstream, options[:-1]), outs
    if not upstream.is_contiguous_along(1):
        upstream = graph.store(_channels_last(upstream.shape), load(upstream))
    if at_bias:
        graph.write("sum", at_bias.axes((0, None, None)), load(upstream), shape=upstream.shape)
    if at_weight:
        _at_weight(graph, geometry, upstream, at_weight)
    if at_x:
        _at_input(graph, geometry, upstream, at_x)


def _at_weight(graph: Builder, geometry: _Geometry, upstream: View, out: View) -> None:
    x, turned = geometry.padded(graph), View.new(_filters(geometry.weight).T.shape)
    shape, filters = (x.shape[0], *turned.shape), turned.shape[1]
    start = zeros(1, filters)

    def calls(images: View, gradients: View, written: View) -> list[Call]:
        entries, count = geometry.entries(x), images.shape[0]
        return [
            indexed_matmul(
                *(_matrix(images), entries, geometry.patches(x, count)),
                *(_matrix(gradients), geometry.places(upstream, count)),
                *(_matrix(start), np.zeros_like(entries)),
                *(_matrix(written, filters), _offsets(turned.shape[:1], written.strides[1:2])),
            )
        ]

    reads = [x.by_rows(shape), upstream.by_rows(shape)]
    graph.add(ByRows(reads, [turned.broadcast(shape)], geometry.work, calls))
    in_order = View.new(out.shape)
    result = out if out.strides == in_order.strides else in_order
    copy(graph, turned.T, _filters(result))
    if result != out:
        graph.store(out, load(result))


def _at_input(graph: Builder, geometry: _Geometry, upstream: View, out: View) -> None:
    """For each place in a filter, add its share of the gradient to the input that it multiplied."""
    (filters, channels, height, width), count = geometry.weight.shape, out.shape[0]
    by_place = View.new((height, width, filters, channels))
    graph.store(by_place, load(geometry.weight.axes((2, 3, 0, 1))))
    if geometry.padding.any() or not out.is_contiguous_along(1):
        whole, inner = geometry.new_padded(graph)
    else:
        whole = inner = graph.store(out, 0)
    shifts = _offsets((height, width), whole.strides[2:] * geometry.dilation).tolist()
    terms = _offsets([filters], [4]), _offsets([filters], [4 * channels])
    at_once = max(PIXELS_AT_ONCE // int(np.prod(geometry.pixels)), 1)

    def calls(gradients: View, weights: View, _: View, written: View) -> list[Call]:
        result = []
        for first in range(0, gradients.shape[0], at_once):
            end = min(first + at_once, gradients.shape[0])
            left, sums = _matrix(gradients.narrow(0, first, end)), written.narrow(0, first, end)
            places, patches = (
                geometry.places(upstream, end - first),
                geometry.patches(whole, end - first),
            )
            for index, shift in enumerate(shifts):
                right = _matrix(weights._replace(offset=index * by_place.strides[1]))
                target = _matrix(sums._replace(offset=sums.offset + shift), channels), patches
                result.append(indexed_matmul(left, places, terms[0], right, terms[1], *target * 2))
        return result

    views = upstream, by_place.axes((None, 0, 1, 2, 3)), whole
    reads = [view.by_rows((count,)) for view in views]
    graph.add(ByRows(reads, reads[-1:], geometry.work, calls))
    if inner != out:
        graph.store(out, load(inner))


CONVOLUTIONS: dict[str, Callable[..., None]] = {
    "convolution.default": convolution,
    "convolution_backward.default": convolution_backward,
}
