"""The operators that are recorded as simpler ones. Most of these definitions are torch's own."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

aten: Any = torch.ops.aten
# torch defines many more, but those import sympy, which takes longer than a whole recording.
FROM_TORCH = (
    *("mse_loss", "mse_loss_backward", "huber_loss_backward", "nll_loss_backward"),
    *("smooth_l1_loss", "smooth_l1_loss_backward", "binary_cross_entropy_with_logits"),
    *("_softmax_backward_data", "_log_softmax_backward_data", "embedding"),
    *("softplus_backward", "elu_backward", "leaky_relu_backward", "hardtanh_backward"),
    *("gelu_backward", "silu_backward", "mish_backward", "hardswish", "hardswish_backward"),
    *("log_sigmoid_forward", "log_sigmoid_backward"),
)
NONE, MEAN, SUM = range(3)  # a loss's reductions


def _huber_loss(values: Tensor, targets: Tensor, reduction: int = MEAN, delta: float = 1) -> Tensor:
    loss: Tensor = delta * aten.smooth_l1_loss(values, targets, reduction, delta)
    return loss


def _nll_loss(
    log_probs: Tensor, targets: Tensor, weights: Tensor | None, reduction: int, ignored: int
) -> Any:
    if log_probs.ndim != 2 or weights is not None:
        return NotImplemented
    is_used = targets != ignored
    losses = -log_probs.gather(1, (targets * is_used)[:, None])[:, 0].where(is_used, 0)
    count = is_used.sum().to(log_probs.dtype)
    return {NONE: losses, MEAN: losses.sum() / count, SUM: losses.sum()}[reduction], count


def _for_each(operator: Any, *arguments: Any, **named: Any) -> Any:
    """Apply one of torch's `_foreach` operators as the plain one, tensor by tensor."""
    name = operator._opname.removeprefix("_foreach_")
    plain = getattr(aten, "linalg_vector_norm" if name == "norm" else name, None)
    if name.startswith("addc") and len(arguments) == 4:
        *arguments, named["value"] = arguments  # type: ignore[assignment]
    if plain is None or isinstance(named.get("value"), Tensor):
        return NotImplemented

    def pick(argument: Any, index: int) -> Any:
        return argument[index] if isinstance(argument, list | tuple) else argument

    count = len(next(each for each in arguments if isinstance(each, list | tuple)))
    results = [
        plain(*(pick(each, i) for each in arguments), **{k: pick(v, i) for k, v in named.items()})
        for i in range(count)
    ]
    return None if name.endswith("_") else results


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    operator: inspect.unwrap(decomposition_table[operator])
    for operator in (getattr(aten, name).default for name in FROM_TORCH)
    if operator in decomposition_table
}
DECOMPOSITIONS |= {aten.huber_loss.default: _huber_loss, aten.nll_loss_forward.default: _nll_loss}


def decomposition_of(operator: Any) -> Callable[..., Any] | None:
    """Return a function that does the operator's work with others, or gives NotImplemented."""
    if operator._opname.startswith("_foreach_") and not operator._overloadname.endswith("out"):
        return partial(_for_each, operator)
    is_composite = operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return DECOMPOSITIONS.get(operator) or (operator.decompose if is_composite else None)
