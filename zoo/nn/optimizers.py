"""The two optimisers behind `Descent`."""

from typing import Any

import torch
from torch import Tensor

Groups = list[dict[str, Any]]

ONE = torch.ones(())  # a plain number would be converted anew for each parameter
MOMENTUM = 0.9
NARROW = 8  # rows or columns, up to which a layer is too narrow to orthogonalise
QUINTIC = 3.4445, -4.7750, 2.0315  # steep at 0, so that five rounds lift small values to about 1


class Adam:
    """Calls torch's fused Adam kernel directly, as torch's wrapper is slow to run and to import."""

    def __init__(self, groups: Groups, eps: float) -> None:
        self.param_groups, self._eps = groups, eps
        self.state: dict[Tensor, dict[str, Tensor]] = {}

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            if not (used := [p for p in group["params"] if self._uses_adam(p)]):
                continue
            states = [self.state.get(p) or self._init_state(p) for p in used]
            means, squares, steps = (
                [state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step")
            )
            if steps[0].is_cpu:
                torch._foreach_add_(steps, ONE, alpha=1.0)
            else:  # CUDA's kernel takes no tensor from the host
                torch._foreach_add_(steps, 1)
            torch._fused_adam_(
                *(used, [p.grad for p in used], means, squares, [], steps),
                lr=group["lr"],
                beta1=0.9,
                beta2=0.999,
                eps=self._eps,
                weight_decay=0,
                amsgrad=False,
                maximize=False,
            )

    def _uses_adam(self, parameter: Tensor) -> bool:
        return parameter.grad is not None

    def _init_state(self, parameter: Tensor) -> dict[str, Tensor]:
        self.state[parameter] = {
            "step": torch.zeros((), device=parameter.device),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
        return self.state[parameter]


class Muon(Adam):
    """Moves a layer equally far in all directions of its momentum (Jordan et al., 2024).

    Biases and narrow layers are left to Adam. Steps are scaled to the usual size of Adam's, as in
    Liu et al. (2025), so that one learning rate serves both. torch's own Muon works in bfloat16,
    which most processors only emulate.
    """

    @torch.no_grad()
    def step(self) -> None:
        super().step()
        for group in self.param_groups:
            for weights in filter(_is_wide, group["params"]):
                if weights.grad is None:
                    continue
                if weights not in self.state:
                    self.state[weights] = {"momentum": torch.zeros_like(weights)}
                momentum = self.state[weights]["momentum"].lerp_(weights.grad, 1 - MOMENTUM)
                step = orthogonalised(weights.grad.lerp(momentum, MOMENTUM).flatten(1))
                size = 0.2 * max(step.shape) ** 0.5
                weights.sub_(step.reshape(weights.shape), alpha=group["lr"] * size)

    def _uses_adam(self, parameter: Tensor) -> bool:
        return super()._uses_adam(parameter) and not _is_wide(parameter)


def _is_wide(weights: Tensor) -> bool:
    return weights.ndim > 1 and min(len(weights), weights.numel() // len(weights)) > NARROW


def orthogonalised(matrix: Tensor) -> Tensor:
    """Approximate U V' for a (rows, columns) matrix U S V', by Newton-Schulz iteration."""
    tall = len(matrix) > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-12)
    a, b, c = QUINTIC
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.T if tall else x
