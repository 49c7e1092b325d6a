"""Lowers matrix products."""

from collections.abc import Callable

import torch

from zoo_compiled.graph.nodes import load
from zoo_compiled.graph.products import Product, Transposition
from zoo_compiled.graph.views import View
from zoo_compiled.lowering.builder import Builder, Unsupported, constant
from zoo_compiled.machine.values import FLOAT32
from zoo_compiled.machine.vectors import LANES

LARGE_MATRIX = 2**18  # elements, from which transposing it for each product costs too much
MOST_PRODUCTS = 32  # in a batch of them


def copy(graph: Builder, source: View, out: View) -> None:
    """Copy a matrix, with the kernel for transposing where that applies."""
    if min(out.shape) >= LANES and out.is_contiguous_along(1) and source.is_contiguous_along(0):
        graph.add(Transposition(source, out))
    else:
        graph.store(out, load(source))


def with_contiguous_rows(graph: Builder, matrix: View) -> View:
    if matrix.is_contiguous_along(1):
        return matrix
    key = matrix, graph.versions[matrix.memory]
    if key not in graph.copies:
        graph.copies[key] = View.new(matrix.shape)
        copy(graph, matrix, graph.copies[key])
    return graph.copies[key]


def zeros(*shape: int) -> View:
    """Return zeros with contiguous rows, which are long enough to serve the transpose too."""
    return constant(torch.zeros(sum(shape))).narrow(0, 0, shape[-1]).broadcast(shape)


def product(graph: Builder, out: View, a: View, b: View, start: View | None = None) -> None:
    (rows, terms), columns = a.shape, b.shape[1]
    if {out.dtype, a.dtype, b.dtype} != {FLOAT32}:
        raise Unsupported
    is_few = min(rows, columns) <= 2 and terms >= LANES and a.is_contiguous_along(1)
    is_few &= b.is_contiguous_along(0)
    if 1 in (rows, columns, terms) or is_few:  # as a loop, it fuses with its neighbours
        each = load(a.axes((0, None, 1))) * load(b.axes((None, 1, 0)))
        total = View.new(out.shape) if start else out
        graph.write("sum", total.axes((0, 1, None)), each, shape=(rows, columns, terms))
    elif b.size >= LARGE_MATRIX and a.size < b.size // 2 and not b.is_contiguous_along(1):
        turned = View.new((columns, rows))
        product(graph, turned, b.T, a.T)
        copy(graph, turned.T, total := View.new(out.shape) if start else out)
    else:
        start = start and start.broadcast(out.shape)
        is_direct = out.is_contiguous_along(1) and (not start or start.is_contiguous_along(1))
        total, first = (out, start) if is_direct else (View.new(out.shape), None)
        node = Product(a, with_contiguous_rows(graph, b), first or zeros(rows, columns), total)
        node.starts_at_zero = not first
        graph.add(node)
    if total != out:
        graph.store(out, load(total) + load(start) if start else load(total))


def addmm(
    graph: Builder, out: View, start: View, a: View, b: View, beta: float, alpha: float
) -> None:
    is_in_place = out.memory is start.memory
    if alpha == beta == 1 and not is_in_place:
        product(graph, out, a, b, start)
        return
    product(graph, plain := View.new(out.shape), a, b)
    graph.store(out, load(plain) * alpha + load(start) * beta if beta else load(plain) * alpha)


def bmm(graph: Builder, out: View, a: View, b: View) -> None:
    if out.shape[0] > MOST_PRODUCTS:
        raise Unsupported
    for index in range(out.shape[0]):
        product(graph, *(each.narrow(0, index, index + 1).axes((1, 2)) for each in (out, a, b)))


def baddbmm(
    graph: Builder, out: View, start: View, a: View, b: View, beta: float, alpha: float
) -> None:
    bmm(graph, plain := View.new(out.shape), a, b)
    graph.store(out, load(plain) * alpha + load(start) * beta if beta else load(plain) * alpha)


MULTIPLYING: dict[str, Callable[..., None]] = {
    "mm.default": product,
    "addmm.default": addmm,
    "bmm.default": bmm,
    "baddbmm.default": baddbmm,
    "mv.default": lambda graph, out, a, b: product(
        graph, out.axes((0, None)), a, b.axes((0, None))
    ),
}
