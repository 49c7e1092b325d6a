"""Lowers torch's fused Adam."""

import math
from collections.abc import Callable, Sequence

from zoo_compiled.graph.nodes import load
from zoo_compiled.graph.views import View
from zoo_compiled.lowering.builder import Builder, Unsupported
from zoo_compiled.machine.values import FLOAT32, literal

Views = Sequence[View]


def adam(
    graph: Builder,
    _: object,
    parameters: Views,
    gradients: Views,
    means: Views,
    squares: Views,
    largest_squares: Views,
    steps: Views,
    lr: View | float,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    *rare_options: object,
) -> None:
    if any(rare_options) or not (beta1 and beta2) or any(p.dtype != FLOAT32 for p in parameters):
        raise Unsupported
    rate = load(lr).to(FLOAT32) if isinstance(lr, View) else literal(lr, FLOAT32)
    for values, gradient, mean, square, step in zip(
        parameters, gradients, means, squares, steps, strict=True
    ):
        first, second = (-(load(step) * math.log(beta)).call("expm1") for beta in (beta1, beta2))
        size, correction = rate / first, 1 / second.call("sqrt")
        g = load(gradient) + weight_decay * load(values) if weight_decay else load(gradient)
        graph.store(mean, load(mean) + (1 - beta1) * (g - load(mean)))
        graph.store(square, beta2 * load(square) + (1 - beta2) * g * g)
        deviation = correction * load(square).call("sqrt") + eps
        graph.store(values, load(values) - size * load(mean) / deviation)


OPTIMIZERS: dict[str, Callable[..., None]] = dict.fromkeys(
    ("_fused_adam.default", "_fused_adam.tensor_lr"), adam
)
