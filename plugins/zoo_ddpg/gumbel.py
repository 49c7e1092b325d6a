"""DDPG's networks and policy for Discrete actions: a Gumbel-softmax actor (Lowe et al., 2017)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo import rl
from zoo.nn import Network
from zoo_ddpg.policy import Architecture


class Critic(Network):
    """Q(s, a) is linear in the one-hot action, so its gradient compares the actions exactly.

    A critic that took the action as an input would give the slopes between corners, where it has
    seen no data.
    """

    def forward(self, inputs: Mapping[str, Tensor], *extra: Tensor) -> Tensor:
        (one_hot,) = extra
        return (super().forward(inputs) * one_hot).sum(1, keepdim=True)


class GumbelNetworks(nn.Module):
    """An actor that gives logits, and its critics."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], size: int, arch: Architecture):
        super().__init__()
        self._size, self.actor = size, Network(shapes, size, arch)
        self.critics = nn.ModuleList(Critic(shapes, size, arch) for _ in range(arch.critics))

    def q_values(self, observations: Mapping[str, Tensor], actions: Tensor) -> Tensor:
        """Return each critic's Q(s, a), [critic, row]. An action is one-hot, or its index."""
        if not actions.is_floating_point():
            actions = actions.new_zeros(len(actions), self._size).scatter(1, actions, 1).float()
        return torch.cat([critic(observations, actions).T for critic in self.critics])

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        return self.q_values(observations, self.actor(observations).softmax(1))


class GumbelPolicy(rl.DiscretePolicy):
    kind = "ddpg-gumbel"
    architecture = Architecture
    networks: GumbelNetworks

    def build(self, arch: Architecture) -> None:
        self.networks = GumbelNetworks(self.inputs.shapes, self.size, arch)

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        logits: Tensor = self.networks.actor(inputs)
        return logits

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        logits = self.scores(observations)
        noise = 0 if deterministic else self.rng.gumbel(size=logits.shape)
        return self.for_env((logits + noise).argmax(1))

    def probabilities(self, observations: Any) -> NDArray[Any]:
        logits = torch.from_numpy(self.scores(observations).astype(np.float64))
        return logits.softmax(1).numpy()
