"""Steps down a loss, with learning rates that follow a schedule and state that resumes exactly."""

from typing import Any

import torch
from torch import Tensor


class Descent:
    """Wraps a torch optimizer. Gradients are worked out for its parameters alone."""

    def __init__(self, optimizer: torch.optim.Optimizer, max_grad_norm: float = 0) -> None:
        self.optimizer, self._limit = optimizer, max_grad_norm
        self._rates = [group["lr"] for group in optimizer.param_groups]
        self._parameters = [p for group in optimizer.param_groups for p in group["params"]]

    def step(self, loss: Tensor, share: float = 1) -> None:
        """One update, at that share of the learning rates that the optimizer began with."""
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = share * rate
        self.optimizer.zero_grad()
        loss.backward(inputs=self._parameters)
        if self._limit:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._limit, foreach=True)
        self.optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        """Only the running averages: all else follows from the settings and torch's version."""
        return dict(self.optimizer.state_dict()["state"])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
