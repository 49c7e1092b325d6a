"""One step down a loss, with a learning rate each for the actor and the critic."""

from typing import Any

import torch
from torch import Tensor

from zoo_actor_critic.policy import ActorCritic
from zoo_actor_critic.settings import A2CSettings


class Descent:
    def __init__(self, network: ActorCritic, settings: A2CSettings) -> None:
        self._settings, self._parameters = settings, list(network.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for n, p in network.named_parameters() if n.startswith("critic") == own]}
            for own in (False, True)
        ]
        self._rates = (
            settings.learning_rate,
            settings.critic_learning_rate or settings.learning_rate,
        )
        self.optimizer: torch.optim.Optimizer
        if settings.optimizer == "adam":
            self.optimizer = torch.optim.Adam(groups, eps=1e-5, fused=True)
        else:
            from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

            self.optimizer = RMSpropTFLike(groups, alpha=0.99, eps=1e-5)  # type: ignore[arg-type]

    def step(self, loss: Tensor, progress: float) -> None:
        share = 1 - progress if self._settings.schedule == "linear" else 1
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = share * rate
        self.optimizer.zero_grad()
        loss.backward()
        if limit := self._settings.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(self._parameters, limit, foreach=True)
        self.optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        """Only the running averages: all else follows from the settings and torch's version."""
        return dict(self.optimizer.state_dict()["state"])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
