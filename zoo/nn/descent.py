"""An optimiser with gradient clipping and a learning-rate schedule, that resumes exactly."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from zoo.nn.optimizers import Adam, Groups, Muon
from zoo.protocols.schedules import Following
from zoo.recording import computed

Value = float | Callable[[], float]  # a function is called at each step
OPTIONS = "lr", "betas", "eps", "weight_decay", "momentum", "alpha"  # of a group, to be saved
OWN_OPTIONS = -1  # their key in a state, beside the parameters' indices


class _Written(float):
    """A learning rate that `Descent` wrote into a group. Any other is the user's."""


class Descent:
    """Trains groups of parameters, each with its learning rate. No others get gradients.

    A setting's schedule holds as it is. So does a rate that is set in `optimizer.param_groups`.

    The optimiser is Adam with `eps`, or with `muon` it is Muon for wide layers. To use one of
    torch's optimisers instead, pass `optimizer`, which builds it from the groups.
    """

    def __init__(
        self,
        *groups: tuple[Iterable[Tensor], Value],
        eps: float = 1e-8,
        max_grad_norm: Value = 0,
        muon: bool = False,
        optimizer: Callable[[Groups], torch.optim.Optimizer] | None = None,
    ) -> None:
        self.rates, self.max_grad_norm = [rate for _, rate in groups], max_grad_norm
        first = map(value_of, self.rates)
        self._schedules = [rate.schedule if type(rate) is Following else None for rate in first]
        param_groups: Groups = [
            {"params": list(params), "lr": _Written(value_of(rate))} for params, rate in groups
        ]
        self.parameters = [parameter for group in param_groups for parameter in group["params"]]
        built_in = Muon if muon else Adam
        self.optimizer: Any = optimizer(param_groups) if optimizer else built_in(param_groups, eps)
        self._as_built = [dict(group) for group in self.optimizer.param_groups]

    def allocate(self) -> None:
        """Make Adam's averages now, so that the first step is like any other."""
        if isinstance(self.optimizer, Adam):
            for parameter in filter(lambda each: not is_lazy(each), self.parameters):
                self.optimizer.state_of(parameter)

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
        groups = zip(self.optimizer.param_groups, self.rates, self._schedules, strict=True)
        for group, rate, schedule in groups:
            if isinstance(group["lr"], _Written):
                value = schedule.value if schedule else lr_scale * value_of(rate)
                group["lr"] = computed(_Written, value)
        norm, limit = torch.zeros(()), value_of(self.max_grad_norm)
        # This is torch's clip_grad_norm_, whose checks cost more than its work on a small network.
        if gradients := [p.grad for p in self.parameters if p.grad is not None]:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            if limit:
                torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))
        self.optimizer.step()
        return norm

    def own_options(self) -> list[tuple[int, str, Any]]:
        """Return the group's index, the name and the value of what was set in `param_groups`."""
        return [
            (index, name, group[name])
            for index, group in enumerate(self.optimizer.param_groups)
            for name in OPTIONS
            if name in group and not isinstance(group[name], _Written)
            if name == "lr" or group[name] != self._as_built[index].get(name)
        ]

    def state_dict(self) -> dict[int, Any]:
        """Return the running averages by parameter, and any options of the user's."""
        state, own = self.optimizer.state, self.own_options()
        averages = {index: state[p] for index, p in enumerate(self.parameters) if p in state}
        return averages | ({OWN_OPTIONS: own} if own else {})

    def load_state_dict(self, state: dict[int, Any]) -> None:
        """Load the averages. Those that exist keep their memory, which a backend may share."""
        fused = isinstance(self.optimizer, Adam) or self.optimizer.defaults.get("fused")
        state = dict(state)
        for index, name, value in state.pop(OWN_OPTIONS, ()):
            if name in OPTIONS:
                self.optimizer.param_groups[index][name] = value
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


def value_of(value: Value) -> float:
    return value() if callable(value) else value


def _blank_for_fused(name: str, parameter: Tensor) -> Tensor:
    """Return a tensor in its parameter's memory layout, which a fused kernel assumes unchecked."""
    return parameter.new_empty(()) if name == "step" else torch.empty_like(parameter)


def _copy(value: Tensor, into: Tensor, name: str) -> None:
    if value.shape != into.shape:
        raise ValueError(f"{name} has the shape {tuple(value.shape)}, not {tuple(into.shape)}")
    into.copy_(value)


def _moved(value: Any, parameter: Tensor) -> Any:
    return value.to(parameter.device) if isinstance(value, Tensor) else value
