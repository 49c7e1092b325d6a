"""Chooses the kernels for a matrix product, by its shape and by where its zeros are."""

import numpy as np

from zoo_compiled.kernels import Call, Floats, zeros
from zoo_compiled.matmul import matmul
from zoo_compiled.sparse import DEPTH, WIDTH, sparse_matmul
from zoo_compiled.transposing import transpose
from zoo_compiled.vectors import LANES

FEW_ROWS = 8  # for fewer, packing the right factor costs more than skipping zeros saves


def product(
    a: Floats, b: Floats, out: Floats, start: Floats | None = None, is_sparse: bool = False
) -> list[Call]:
    """Return the calls for out = start + a @ b. `is_sparse` says that half or more of `a` is 0."""
    start = np.broadcast_to(zeros(out.shape[1]) if start is None else start, out.shape)
    split = _sparse_columns(len(a), *b.shape) if is_sparse else 0
    calls = []
    if split:
        scratch = zeros(DEPTH, WIDTH), np.zeros(len(a), np.int64)
        calls.append(sparse_matmul(a, b[:, :split], start[:, :split], out[:, :split], *scratch))
    if split < out.shape[1]:
        calls.append(matmul(a, b[:, split:], start[:, split:], out[:, split:]))
    return calls


def weight_gradients(
    inputs: Floats, upstream: Floats, out: Floats, sparse_inputs: bool, sparse_upstream: bool
) -> list[Call]:
    """Return the calls for out = inputs' @ upstream, or for its transpose where that is faster."""
    (rows, height), width = inputs.shape, upstream.shape[1]
    if sparse_inputs and _sparse_columns(height, rows, width):
        return _sparse_transposed(inputs, upstream, out)
    transposed = zeros(width, height)
    if sparse_upstream and _sparse_columns(width, rows, height):
        return [*_sparse_transposed(upstream, inputs, transposed), transpose(transposed, out)]
    if width < min(LANES, height):  # the transposed product fills its vectors
        return [*product(upstream.T, inputs, transposed), transpose(transposed, out)]
    return product(inputs.T, upstream, out)


def _sparse_transposed(a: Floats, b: Floats, out: Floats) -> list[Call]:
    transposed = zeros(*a.T.shape)
    return [transpose(a, transposed), *product(transposed, b, out, is_sparse=True)]


def _sparse_columns(rows: int, terms: int, columns: int) -> int:
    """Return how many of the result's columns `sparse_matmul` can work out."""
    return columns - columns % WIDTH if rows >= FEW_ROWS and terms >= DEPTH else 0
