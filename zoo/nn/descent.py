"""An optimiser with gradient clipping and a learning-rate schedule, that resumes exactly."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from zoo.nn.optimizers import Adam, Groups, Muon


class Descent:
    """Trains groups of parameters, each with its learning rate. No others get gradients.

    The optimiser is Adam with `eps`, or with `muon` it is Muon for wide layers. To use one of
    torch's optimisers instead, pass `optimizer`, which builds it from the groups.
    """

    def __init__(
        self,
        *groups: tuple[Iterable[Tensor], float],
        eps: float = 1e-8,
        max_grad_norm: float = 0,
        muon: bool = False,
        optimizer: Callable[[Groups], torch.optim.Optimizer] | None = None,
    ) -> None:
        param_groups: Groups = [{"params": list(params), "lr": rate} for params, rate in groups]
        self.rates, self.max_grad_norm = [rate for _, rate in groups], max_grad_norm
        self.parameters = [parameter for group in param_groups for parameter in group["params"]]
        built_in = Muon if muon else Adam
        self.optimizer: Any = optimizer(param_groups) if optimizer else built_in(param_groups, eps)

    def step(self, loss: Tensor, lr_scale: float = 1) -> Tensor:
        """Take one step on `loss`, at `lr_scale` times the learning rates.

        Return the norm of the gradient before clipping.
        """
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward(inputs=[p for p in self.parameters if p.requires_grad])
        return self.apply(lr_scale)

    @torch.no_grad()
    def apply(self, lr_scale: float = 1) -> Tensor:
        """Take one step with the gradients in `grad`, and return their norm before clipping."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = lr_scale * rate
        norm = torch.zeros(())
        # This is torch's clip_grad_norm_, whose checks cost more than its work on a small network.
        if gradients := [p.grad for p in self.parameters if p.grad is not None]:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            if self.max_grad_norm:
                torch._foreach_mul_(gradients, (self.max_grad_norm / (norm + 1e-6)).clamp(max=1))
        self.optimizer.step()
        return norm

    def state_dict(self) -> dict[int, Any]:
        """Return the running averages by parameter. The rest follows from the settings."""
        state = self.optimizer.state
        return {index: state[p] for index, p in enumerate(self.parameters) if p in state}

    def load_state_dict(self, state: dict[int, Any]) -> None:
        """Load the averages. Those that exist keep their memory, which a backend may share."""
        fused = isinstance(self.optimizer, Adam) or self.optimizer.defaults.get("fused")
        for index, averages in state.items():
            parameter = self.parameters[index]
            current = self.optimizer.state.setdefault(parameter, {})
            for name, value in averages.items():
                if fused and name not in current:
                    current[name] = _blank_for_fused(name, parameter)
                if isinstance(current.get(name), Tensor):
                    _copy(torch.as_tensor(value), current[name], name)
                else:
                    current[name] = _moved(value, parameter)


def _blank_for_fused(name: str, parameter: Tensor) -> Tensor:
    """Return a tensor in its parameter's memory layout, which a fused kernel assumes unchecked."""
    return parameter.new_empty(()) if name == "step" else torch.empty_like(parameter)


def _copy(value: Tensor, into: Tensor, name: str) -> None:
    if value.shape != into.shape:
        raise ValueError(f"{name} has the shape {tuple(value.shape)}, not {tuple(into.shape)}")
    into.copy_(value)


def _moved(value: Any, parameter: Tensor) -> Any:
    return value.to(parameter.device) if isinstance(value, Tensor) else value
