"""The kernels of the optimisers. `scales` has the factors on learning rates and gradients."""

import math

import numpy as np

from zoo_compiled.kernels import ONE, ZERO, Kernel, Matrix, Strided, Vector

RATE, CLIP, NORMS = range(3)  # the entries of `scales`. The last sums the gradients' norms.
BETA1, BETA2 = 0.9, 0.999


@Kernel
def add_shards(shards: Matrix, first: int, total: Vector, squares: Vector) -> None:
    """Add the other shards' gradients from column `first` on to `total`, in their order."""
    for shard in range(len(shards)):
        gradients = shards[shard, first:]
        for i in range(len(total)):
            total[i] += gradients[i]
    square = ZERO
    for i in range(len(total)):
        square += total[i] * total[i]
    squares[0] = square


@Kernel
def clip_norm(squares: Vector, limit: float, scales: Vector) -> None:
    total = ZERO
    for square in squares:
        total += square
    scales[CLIP] = min(limit / (math.sqrt(total) + 1e-6), 1) if limit else 1
    scales[NORMS] += math.sqrt(total)


@Kernel
def adam(
    values: Vector,
    gradients: Vector,
    means: Vector,
    squares: Vector,
    step: Vector,
    rate: float,
    eps: float,
    scales: Vector,
) -> None:
    size = np.float32(rate * scales[RATE] / (1 - BETA1 ** step[0]))
    correction, clip = np.float32(1 / math.sqrt(1 - BETA2 ** step[0])), scales[CLIP]
    for i in range(len(values)):
        gradient = clip * gradients[i]
        mean = means[i] + np.float32(1 - BETA1) * (gradient - means[i])
        square = squares[i] + np.float32(1 - BETA2) * (gradient * gradient - squares[i])
        values[i] -= size * mean / (correction * math.sqrt(square) + eps)
        means[i], squares[i] = mean, square


@Kernel
def rmsprop(
    values: Vector,
    gradients: Vector,
    squares: Vector,
    rate: float,
    alpha: float,
    eps: float,
    scales: Vector,
) -> None:
    size, clip = rate * scales[RATE], scales[CLIP]
    for i in range(len(values)):
        gradient = clip * gradients[i]
        squares[i] += (ONE - alpha) * (gradient * gradient - squares[i])
        values[i] -= size * gradient / math.sqrt(squares[i] + eps)


@Kernel
def nesterov_direction(gradients: Vector, momenta: Vector, momentum: float, scales: Vector) -> None:
    """Update Muon's `momenta`, and turn `gradients` into its direction, with a norm of 1."""
    clip, total = scales[CLIP], ZERO
    for i in range(len(gradients)):
        gradient = clip * gradients[i]
        average = gradient + momentum * (momenta[i] - gradient)
        direction = gradient + momentum * (average - gradient)
        momenta[i], gradients[i] = average, direction
        total += direction * direction
    scale = ONE / (math.sqrt(total) + np.float32(1e-12))
    for i in range(len(gradients)):
        gradients[i] *= scale


@Kernel
def polynomial(gram: Matrix, first: int, a: float, b: float, c: float, squared: Matrix) -> None:
    """Turn rows of G @ G, from the row `first` on, into those of aI + bG + c G @ G."""
    for i in range(len(gram)):
        for j in range(gram.shape[1]):
            squared[i, j] = b * gram[i, j] + c * squared[i, j]
        squared[i, first + i] += a


@Kernel
def descend(values: Strided, direction: Strided, rate: float, scales: Vector) -> None:
    size = rate * scales[RATE]
    for i in range(len(values)):
        for j in range(values.shape[1]):
            values[i, j] -= size * direction[i, j]


@Kernel
def follow(targets: Vector, values: Vector, tau: float) -> None:
    for i in range(len(targets)):
        targets[i] += tau * (values[i] - targets[i])
