"""The kernels of dense layers, but for their matrix products. Activations work in place."""

import numpy as np

import zoo
from zoo_compiled.kernels import (
    HALF,
    ONE,
    OPTIONS,
    TWO,
    ZERO,
    Indices,
    Kernel,
    Matrix,
    Strided,
    Vector,
)

SATURATED = np.float32(9)  # beyond this, tanh is 1 in float32


@zoo.compiled(inline="always")
def _tanh(x: np.float32) -> np.float32:
    """Return tanh(x) within 3e-7, from arithmetic that vectorises.

    p / q is Lambert's continued fraction for t = tanh(x / 2), and tanh(x) is 2t / (1 + t^2).
    """
    half = HALF * (SATURATED if x > SATURATED else -SATURATED if x < -SATURATED else x)
    square = half * half
    p = np.float32(135135) + square * (np.float32(17325) + square * (np.float32(378) + square))
    q = np.float32(62370) + square * (np.float32(3150) + square * np.float32(28))
    p, q = half * p, np.float32(135135) + square * q
    return TWO * p * q / (p * p + q * q)


@Kernel
def tanh(x: Vector) -> None:
    for i in range(len(x)):
        x[i] = _tanh(x[i])


@Kernel
def tanh_backward(gradients: Vector, outputs: Vector) -> None:
    for i in range(len(gradients)):
        gradients[i] *= ONE - outputs[i] * outputs[i]


@Kernel
def relu(x: Vector) -> None:
    for i in range(len(x)):
        x[i] = HALF * (x[i] + abs(x[i]))  # a condition would become a masked store, which is slow


@Kernel
def relu_backward(gradients: Vector, outputs: Vector) -> None:
    for i in range(len(gradients)):
        gradients[i] = gradients[i] if outputs[i] > ZERO else ZERO


@Kernel
def silu(x: Vector, derivatives: Vector) -> None:
    """Its derivatives do not follow from its outputs, so it keeps them for `multiply`."""
    for i in range(len(x)):
        sigmoid = HALF + HALF * _tanh(HALF * x[i])
        derivatives[i] = sigmoid * (ONE + x[i] * (ONE - sigmoid))
        x[i] *= sigmoid


@Kernel
def layer_norm(x: Matrix, normalized: Matrix, scales: Vector) -> None:
    """Standardise each row. The backward pass needs a copy, and 1 over each deviation."""
    width = np.float32(x.shape[1])
    for i in range(len(x)):
        mean = variance = ZERO
        for j in range(x.shape[1]):
            mean += x[i, j]
        mean /= width
        for j in range(x.shape[1]):
            variance += (x[i, j] - mean) * (x[i, j] - mean)
        scales[i] = scale = ONE / np.sqrt(variance / width + np.float32(1e-5))
        for j in range(x.shape[1]):
            x[i, j] = normalized[i, j] = (x[i, j] - mean) * scale


@Kernel
def layer_norm_backward(gradients: Matrix, normalized: Matrix, scales: Vector) -> None:
    width = np.float32(gradients.shape[1])
    for i in range(len(gradients)):
        mean = along = ZERO
        for j in range(gradients.shape[1]):
            mean += gradients[i, j]
            along += gradients[i, j] * normalized[i, j]
        mean, along, scale = mean / width, along / width, scales[i]
        for j in range(gradients.shape[1]):
            gradients[i, j] = scale * (gradients[i, j] - mean - along * normalized[i, j])


@Kernel
def multiply(gradients: Vector, derivatives: Vector) -> None:
    for i in range(len(gradients)):
        gradients[i] *= derivatives[i]


@Kernel
def single_output(inputs: Matrix, weights: Vector, bias: Vector, out: Vector) -> None:
    """A layer with one output, for which `matmul` would use only one lane of each vector."""
    for i in range(len(inputs)):
        total = ZERO
        for j in range(len(weights)):
            total += inputs[i, j] * weights[j]
        out[i] = total + bias[0]


@Kernel
def sum_rows(rows: Matrix, out: Vector) -> None:
    count, whole = len(rows), len(rows) - len(rows) % 4
    for j in range(len(out)):
        out[j] = ZERO
    for i in range(0, whole, 4):
        for j in range(len(out)):
            out[j] += (rows[i, j] + rows[i + 1, j]) + (rows[i + 2, j] + rows[i + 3, j])
    for i in range(whole, count):
        for j in range(len(out)):
            out[j] += rows[i, j]


@Kernel
def gather(source: Matrix, rows: Indices, out: Strided) -> None:
    for i in range(len(rows)):
        row = rows[i]
        for j in range(out.shape[1]):
            out[i, j] = source[row, j]


@Kernel
def scatter(source: Matrix, rows: Indices, out: Matrix) -> None:
    for i in range(len(rows)):
        row = rows[i]
        for j in range(out.shape[1]):
            out[row, j] = source[i, j]


def _standardize(
    rows: Strided, mean: Vector, variance: Vector, epsilon: float, out: Strided
) -> None:
    limit = np.float32(10)
    for j in range(len(mean)):
        scale = ONE / np.sqrt(variance[j] + np.float32(epsilon))
        for i in range(len(rows)):
            out[i, j] = min(max((rows[i, j] - mean[j]) * scale, -limit), limit)


standardize = Kernel(_standardize)
standardize_now = zoo.compiled(**OPTIONS)(_standardize)  # for arrays that are new in each call


@Kernel
def copy(source: Strided, out: Strided) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = source[i, j]
