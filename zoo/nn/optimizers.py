"""The two optimisers behind `Descent`."""

from typing import Any

import torch
from torch import Tensor

Groups = list[dict[str, Any]]

ONE = torch.ones(())  # a plain number would be converted anew for each parameter
NARROW = 8  # rows or columns, up to which a layer is too narrow to orthogonalise


class Adam:
    """Calls torch's fused Adam kernel directly, as torch's wrapper is slow to run and to import."""

    def __init__(self, groups: Groups, eps: float) -> None:
        self.param_groups, self.eps = groups, eps
        self.state: dict[Tensor, dict[str, Tensor]] = {}

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            used = [p for p in group["params"] if p.grad is not None and not self.orthogonalises(p)]
            if not used:
                continue
            states = list(map(self.state_of, used))
            means, squares, steps = (
                [state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step")
            )
            if steps[0].is_cpu:
                torch._foreach_add_(steps, ONE, alpha=1.0)
            else:  # CUDA's kernel takes no tensor from the host
                torch._foreach_add_(steps, 1)
            beta1, beta2 = group.get("betas", (0.9, 0.999))
            torch._fused_adam_(
                *(used, [p.grad for p in used], means, squares, [], steps),
                lr=group["lr"],
                beta1=beta1,
                beta2=beta2,
                eps=group.get("eps", self.eps),
                weight_decay=group.get("weight_decay", 0),
                amsgrad=False,
                maximize=False,
            )

    def orthogonalises(self, parameter: Tensor) -> bool:
        return False

    def state_of(self, parameter: Tensor) -> dict[str, Tensor]:
        if parameter not in self.state:
            self.state[parameter] = self._new_state(parameter)
        return self.state[parameter]

    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {
            "step": torch.zeros((), device=parameter.device),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }


class Muon(Adam):
    """Moves a layer equally far in all directions of its momentum (Jordan et al., 2024).

    Biases and narrow layers are left to Adam. Steps are scaled to the usual size of Adam's, as in
    Liu et al. (2025), so that one learning rate serves both. torch's own Muon works in bfloat16,
    which most processors only emulate.
    """

    momentum, rounds = 0.9, 5
    quintic = (
        3.4445,
        -4.7750,
        2.0315,
    )  # steep at 0, so that five rounds lift small values to about 1

    @torch.no_grad()
    def step(self) -> None:
        super().step()
        for group in self.param_groups:
            for weights in filter(self.orthogonalises, group["params"]):
                if weights.grad is None:
                    continue
                if decay := group.get("weight_decay"):
                    weights.grad.add_(weights, alpha=decay)
                momentum = self.state_of(weights)["momentum"].lerp_(weights.grad, 1 - self.momentum)
                step = self._orthogonalised(weights.grad.lerp(momentum, self.momentum).flatten(1))
                size = group["lr"] * self.step_size(max(step.shape))
                weights.sub_(step.reshape(weights.shape), alpha=size)

    def orthogonalises(self, parameter: Tensor) -> bool:
        rows = len(parameter) if parameter.ndim > 1 else 1
        return min(rows, parameter.numel() // rows) > NARROW

    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]:
        if self.orthogonalises(parameter):
            return {"momentum": torch.zeros_like(parameter)}
        return super()._new_state(parameter)

    def step_size(self, longer_side: int) -> float:
        return float(0.2 * longer_side**0.5)

    def _orthogonalised(self, matrix: Tensor) -> Tensor:
        """Approximate U V' for a (rows, columns) matrix U S V', by Newton-Schulz iteration."""
        is_tall = len(matrix) >= matrix.shape[1]
        x: Tensor = matrix if is_tall else matrix.T.contiguous()
        x = x / (x.norm() + 1e-12)
        a, b, c = self.quintic
        identity = torch.eye(x.shape[1], device=x.device, dtype=x.dtype)
        for _ in range(self.rounds):
            gram = x.T @ x
            x = x @ torch.addmm(gram, gram, gram, beta=b, alpha=c).add(identity, alpha=a)
        return x if is_tall else x.T
