"""One kernel for each loss, which gives its gradient at the network's outputs.

A batch is `rows`, the indices of its steps in the arrays of a whole rollout. A loss is a weighted
sum over the batch, so that shards of it can be worked out apart. Each kernel adds its metrics to
`totals`. The definitions are in `zoo.rl` and in the agents.
"""

import math

import numpy as np

from zoo_compiled.kernels import (
    HALF,
    ONE,
    TWO,
    ZERO,
    IndexMatrix,
    Indices,
    Kernel,
    MaskMatrix,
    Matrix,
    Strided,
    Vector,
)

HALF_LOG_TWO_PI = np.float32(0.5 * math.log(2 * math.pi))
# The entries of `totals`.
POLICY_LOSS, VALUE_LOSS, ENTROPY, APPROX_KL, CLIP_FRACTION = range(5)
CRITIC_LOSS, MEAN_Q, ACTOR_LOSS = range(3)


@Kernel
def weigh(
    rows: Indices, active: Vector, stored: Vector, standardize: int, weights: Vector, out: Vector
) -> None:
    """Give the active rows equal `weights` that sum to 1, and put their advantages in `out`."""
    count = total = squares = 0.0
    for i in range(len(rows)):
        weights[i], out[i] = active[rows[i]], stored[rows[i]]
    for i in range(len(rows)):
        count += weights[i]
        total += weights[i] * out[i]
    for i in range(len(rows)):
        squares += weights[i] * (out[i] - total / count) ** 2
    mean, scale = ZERO, ONE
    if standardize and count > 1:
        mean = np.float32(total / count)
        scale = np.float32(1 / (math.sqrt(squares / (count - 1)) + 1e-8))
    for i in range(len(rows)):
        weights[i], out[i] = weights[i] / np.float32(count), (out[i] - mean) * scale


@Kernel
def categorical(
    logits: Matrix,
    sizes: Indices,
    rows: Indices,
    masks: MaskMatrix,
    actions: IndexMatrix,
    log_probs: Vector,
    entropies: Vector,
    of_log_prob: Matrix,
    of_entropy: Matrix,
) -> None:
    """Give each row's log pi(a | s) and entropy, and the gradients of both at the logits."""
    for i in range(len(rows)):
        row, end = np.uintp(rows[i]), np.uintp(0)  # unsigned indices need no test for wrapping
        log_prob = entropies[i] = ZERO
        for entry in range(len(sizes)):
            start, end = end, end + np.uintp(sizes[entry])
            highest, total, entropy = np.float32(-np.inf), ZERO, ZERO
            for j in range(start, end):
                highest = max(highest, logits[i, j]) if masks[row, j] else highest
            for j in range(start, end):
                shifted = logits[i, j] - highest
                of_log_prob[i, j] = weight = math.exp(shifted) if masks[row, j] else ZERO
                total, entropy = total + weight, entropy - weight * shifted
            log_total, scale = np.log(total), -ONE / total
            entropy, log_total = log_total - entropy * scale, log_total + highest
            for j in range(start, end):
                of_log_prob[i, j] *= scale
                of_entropy[i, j] = of_log_prob[i, j] * (logits[i, j] - log_total + entropy)
            action = start + np.uintp(actions[row, entry])
            of_log_prob[i, action] += ONE
            log_prob += logits[i, action] - log_total
            entropies[i] += entropy
        log_probs[i] = log_prob


@Kernel
def gaussian(
    means: Matrix,
    log_std: Vector,
    rows: Indices,
    actions: Matrix,
    log_probs: Vector,
    entropies: Vector,
    of_log_prob: Matrix,
    at_log_std: Matrix,
) -> None:
    """Give each row's log pi(a | s) and entropy, and the former's gradients at both parameters."""
    for i in range(len(rows)):
        log_probs[i] = entropies[i] = ZERO
    for j in range(len(log_std)):
        precision, log_scale = math.exp(-log_std[j]), log_std[j] + HALF_LOG_TWO_PI
        for i in range(len(rows)):
            distance = (actions[rows[i], j] - means[i, j]) * precision
            log_probs[i] -= HALF * distance * distance + log_scale
            entropies[i] += HALF + log_scale
            of_log_prob[i, j], at_log_std[i, j] = distance * precision, distance * distance - ONE


@Kernel
def policy_gradient(
    log_probs: Vector, advantages: Vector, weights: Vector, gradients: Vector, totals: Vector
) -> None:
    loss = ZERO
    for i in range(len(log_probs)):
        gradients[i] = -weights[i] * advantages[i]
        loss += gradients[i] * log_probs[i]
    totals[POLICY_LOSS] += loss


@Kernel
def clipped_surrogate(
    log_probs: Vector,
    rows: Indices,
    old_log_probs: Vector,
    advantages: Vector,
    weights: Vector,
    clip_range: float,
    gradients: Vector,
    totals: Vector,
) -> None:
    loss = divergence = clipped_rows = ZERO
    for i in range(len(rows)):
        log_ratio = log_probs[i] - old_log_probs[rows[i]]
        ratio = math.exp(log_ratio)
        plain = ratio * advantages[i]
        clipped = min(max(ratio, ONE - clip_range), ONE + clip_range) * advantages[i]
        is_clipped = abs(ratio - ONE) > clip_range
        gradients[i] = ZERO if is_clipped and clipped < plain else -weights[i] * plain
        loss -= weights[i] * min(plain, clipped)
        divergence += weights[i] * max(ratio - ONE - log_ratio, ZERO)
        clipped_rows += weights[i] if is_clipped else ZERO
    totals[POLICY_LOSS] += loss
    totals[APPROX_KL] += divergence
    totals[CLIP_FRACTION] += clipped_rows


@Kernel
def entropy_weight(
    entropies: Vector, weights: Vector, bonus: float, floor: Vector, out: Vector, totals: Vector
) -> None:
    """Put the loss's derivative by the mean entropy in `out`. `floor` is -inf if there is none."""
    mean = ZERO
    for i in range(len(entropies)):
        mean += weights[i] * entropies[i]
    out[0] = -bonus - max(floor[0] - mean, ZERO)
    totals[ENTROPY] += mean


@Kernel
def chain_rule(
    by_log_prob: Vector,
    of_log_prob: Matrix,
    by_entropy: Vector,
    weights: Vector,
    of_entropy: Matrix,
) -> None:
    """Turn `of_log_prob` into the loss's gradient, from its derivatives by both terms."""
    for i in range(len(weights)):
        first, second = by_log_prob[i], by_entropy[0] * weights[i]
        for j in range(of_log_prob.shape[1]):
            of_log_prob[i, j] = first * of_log_prob[i, j] + second * of_entropy[i, j]


@Kernel
def value_error(
    values: Vector,
    rows: Indices,
    returns: Vector,
    weights: Vector,
    coefficient: float,
    gradients: Vector,
    totals: Vector,
) -> None:
    loss = ZERO
    for i in range(len(rows)):
        error = values[i] - returns[rows[i]]
        gradients[i] = TWO * coefficient * weights[i] * error
        loss += weights[i] * error * error
    totals[VALUE_LOSS] += loss


@Kernel
def smoothed_actions(actions: Matrix, noise: Matrix, std: float, clip: float, out: Strided) -> None:
    for i in range(len(actions)):
        for j in range(actions.shape[1]):
            shift = min(max(std * noise[i, j], -clip), clip)
            out[i, j] = min(max(actions[i, j] + shift, -ONE), ONE)


@Kernel
def td_target(rewards: Vector, discounts: Vector, values: Vector, first: int, out: Vector) -> None:
    """Set `out` to one critic's target if it is the `first`, and otherwise to the lower one."""
    for i in range(len(out)):
        target = rewards[i] + discounts[i] * values[i]
        out[i] = target if first else min(out[i], target)


@Kernel
def q_error(
    values: Vector,
    targets: Vector,
    weights: Vector,
    scale: float,
    gradients: Vector,
    totals: Vector,
) -> None:
    """`scale` is 1 over the rows of the whole batch, times the critics."""
    loss = total = ZERO
    for i in range(len(values)):
        error = values[i] - targets[i]
        gradients[i] = TWO * scale * weights[i] * error
        loss += weights[i] * error * error
        total += values[i]
    totals[CRITIC_LOSS] += scale * loss
    totals[MEAN_Q] += scale * total


@Kernel
def deterministic_policy_gradient(
    outputs: Matrix,
    actions: Matrix,
    values: Vector,
    saturation_coef: float,
    scale: float,
    gradients: Matrix,
    totals: Vector,
) -> None:
    """Turn `gradients` from those of Q at the actions, tanh(outputs), to the loss's at the outputs.

    `scale` is 1 over the rows of the whole batch.
    """
    loss, cost = ZERO, saturation_coef / np.float32(outputs.shape[1])
    for i in range(len(outputs)):
        loss -= values[i]
        for j in range(outputs.shape[1]):
            ascent = gradients[i, j] * (ONE - actions[i, j] * actions[i, j])
            gradients[i, j] = scale * (TWO * cost * outputs[i, j] - ascent)
            loss += cost * outputs[i, j] * outputs[i, j]
    totals[ACTOR_LOSS] += scale * loss
