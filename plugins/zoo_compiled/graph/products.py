"""The nodes for matrix products, which choose kernels by shape and by where the zeros are."""

from zoo_compiled.graph.nodes import Node
from zoo_compiled.graph.views import View
from zoo_compiled.machine.kernels import Call
from zoo_compiled.machine.matmul import matmul
from zoo_compiled.machine.sparse import DEPTH, WIDTH, sparse_matmul
from zoo_compiled.machine.transposing import transpose
from zoo_compiled.machine.values import INT64
from zoo_compiled.machine.vectors import LANES

FEW_ROWS = 8  # for fewer, packing the right factor costs more than skipping zeros saves
TRANSPOSING_WORK = 12  # an element takes as long as this many multiplications
ROWS, COLUMNS, TERMS = range(3)


class Transposition(Node):
    """Copies a matrix whose columns are contiguous to one whose rows are."""

    def __init__(self, source: View, out: View) -> None:
        super().__init__()
        self.shape, self.reads, self.writes = out.shape, [source], [out]
        self.work = TRANSPOSING_WORK * out.size

    def calls(self, reads: list[View], writes: list[View]) -> list[Call]:
        return [transpose(reads[0].T, writes[0])]


class Product(Node):
    """out = start + a @ b. All but `a` have contiguous rows, and `start` may be `out`."""

    def __init__(self, a: View, b: View, start: View, out: View) -> None:
        super().__init__()
        self.shape = shape = (*out.shape, a.shape[1])
        start = start.broadcast(out.shape)
        axes = (a, (0, None, 1)), (b, (None, 1, 0)), (start, (0, 1, None)), (out, (0, 1, None))
        *self.reads, written = (view.axes(order).broadcast(shape) for view, order in axes)
        self.writes, self.work = [written], a.size * max(out.shape[1], LANES)
        self.starts_at_zero = False

    def can_split(self, axis: int) -> bool:
        return axis != TERMS or self.starts_at_zero

    def calls(self, reads: list[View], writes: list[View]) -> list[Call]:
        a, b = reads[0].axes((ROWS, TERMS)), reads[1].axes((TERMS, COLUMNS))
        start, out = reads[2].axes((ROWS, COLUMNS)), writes[0].axes((ROWS, COLUMNS))
        (rows, columns), terms = out.shape, a.shape[1]
        if a.memory.has_zeros and _sparse_columns(rows, terms, columns):
            return _sparse(a, b, start, out)
        if self.starts_at_zero and a.is_contiguous_along(0):  # as for a layer's weights' gradients
            turned = View.new((columns, rows))
            zeros = start.narrow(0, 0, 1).narrow(1, 0, 1)._replace(shape=turned.shape)
            if b.memory.has_zeros and _sparse_columns(columns, terms, rows):
                return [*_sparse(b.T, a.T, zeros, turned), transpose(turned, out)]
            if columns < min(LANES, rows):  # the transposed product fills its vectors
                return [matmul(b.T, a.T, zeros, turned), transpose(turned, out)]
        return [matmul(a, b, start, out)]


def _sparse(a: View, b: View, start: View, out: View) -> list[Call]:
    calls, (rows, columns) = [], out.shape
    if not a.is_contiguous_along(1):
        if not a.is_contiguous_along(0):
            return [matmul(a, b, start, out)]
        calls.append(transpose(a.T, a := View.new(a.shape)))
    split = _sparse_columns(rows, a.shape[1], columns)
    scratch = View.new((DEPTH, WIDTH)), View.new((rows,), INT64)
    calls.append(sparse_matmul(a, *(v.narrow(1, 0, split) for v in (b, start, out)), *scratch))
    if split < columns:
        calls.append(matmul(a, *(view.narrow(1, split, columns) for view in (b, start, out))))
    return calls


def _sparse_columns(rows: int, terms: int, columns: int) -> int:
    """Return how many of the result's columns `sparse_matmul` can work out."""
    return columns - columns % WIDTH if rows >= FEW_ROWS and terms >= DEPTH else 0
