"""An optimiser with gradient clipping and a learning-rate schedule, that resumes exactly."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from zoo.nn.optimizers import Adam, Groups, Muon


class Descent:
    """Trains groups of parameters, each given with its learning rate. No others get gradients.

    It uses Adam with `eps`, and with `muon` that method for wide layers. Or `optimizer` builds one
    of torch's from the groups.
    """

    def __init__(
        self,
        *groups: tuple[Iterable[Tensor], float],
        eps: float = 1e-8,
        max_grad_norm: float = 0,
        muon: bool = False,
        optimizer: Callable[[Groups], torch.optim.Optimizer] | None = None,
    ) -> None:
        given: Groups = [{"params": list(parameters), "lr": rate} for parameters, rate in groups]
        self._rates, self._limit = [rate for _, rate in groups], max_grad_norm
        self._parameters = [parameter for group in given for parameter in group["params"]]
        self._optimizer = optimizer(given) if optimizer else (Muon if muon else Adam)(given, eps)

    def step(self, loss: Tensor, lr_scale: float = 1) -> Tensor:
        """Take one step on `loss`, at `lr_scale` times the learning rates.

        Returns the norm of the gradient before clipping.
        """
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward(inputs=[p for p in self._parameters if p.requires_grad])
        return self.apply(lr_scale)

    @torch.no_grad()
    def apply(self, lr_scale: float = 1) -> Tensor:
        """Like `step`, with the gradients that the parameters already hold in `grad`."""
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = lr_scale * rate
        norm = torch.zeros(())
        # This is torch's clip_grad_norm_, whose checks cost more than its work on a small network.
        if gradients := [p.grad for p in self._parameters if p.grad is not None]:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            if self._limit:
                torch._foreach_mul_(gradients, (self._limit / (norm + 1e-6)).clamp(max=1))
        self._optimizer.step()
        return norm

    def state_dict(self) -> dict[int, Any]:
        """Only the running averages, by parameter: all else follows from the settings."""
        state = self._optimizer.state
        return {index: state[p] for index, p in enumerate(self._parameters) if p in state}

    def load_state_dict(self, state: dict[int, Any]) -> None:
        fused = isinstance(self._optimizer, Adam) or self._optimizer.defaults.get("fused")
        for index, averages in state.items():
            parameter = self._parameters[index]
            self._optimizer.state[parameter] = {
                name: _fitted(value, name, parameter) if fused else _moved(value, parameter)
                for name, value in averages.items()
            }


def _fitted(value: Tensor, name: str, parameter: Tensor) -> Tensor:
    """A fused kernel walks an average's memory in step with its parameter's, and checks no size."""
    own = (
        torch.empty((), device=parameter.device) if name == "step" else torch.empty_like(parameter)
    )
    if value.shape != own.shape:
        raise ValueError(f"{name} has the shape {tuple(value.shape)}, not {tuple(own.shape)}")
    return own.copy_(value)


def _moved(value: Any, parameter: Tensor) -> Any:
    return value.to(parameter.device) if isinstance(value, Tensor) else value
