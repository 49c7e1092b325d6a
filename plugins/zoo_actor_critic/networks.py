"""The networks that the actor-critic agents train."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from gymnasium import Space
from pydantic import Field
from torch import Tensor, nn

import zoo
from zoo.nn import Features, InputSettings, Recurrent, training_bytes
from zoo.rl import ActorStep, distribution_for, masked

ROW_BYTES = 100  # for the rewards, values and advantages of a step, and the sums between them


class Architecture(InputSettings, defaults={"activation": "tanh"}):
    shared_trunk: bool = False
    """Whether actor and critic share all but their last layers."""
    mirror: Literal["off", "canonical", "augment"] = "off"
    """How the env's symmetry is used: canonical shows one side only, augment mirrors episodes."""
    recurrent: Literal["lstm", "gru"] | None = None
    """A recurrent layer after the others, for tasks that need memory."""
    recurrent_size: int | None = Field(None, ge=1, le=8192)
    """The width of that layer, if not 64."""


class ActorCritic(nn.Module):
    def __init__(self, observations: Space[Any], actions: Space[Any], arch: Architecture) -> None:
        super().__init__()
        distribution = distribution_for(actions)
        if distribution is None:
            raise zoo.ZooError(f"An actor-critic policy cannot act in {actions}.")
        self.distribution = distribution
        self.inputs = arch.inputs_for(observations)
        layers = (self.inputs.shapes, arch.network, arch.hidden, arch.activation)
        self.trunk = Features(*layers)
        self.critic_trunk = None if arch.shared_trunk else Features(*layers)
        width = self._build_memory(arch)
        # Small outputs make the first policy nearly uniform.
        self.actor = _head(width, distribution.size, gain=0.01)
        self.critic = _head(width, 1, gain=1)

    def _build_memory(self, arch: Architecture) -> int:
        """Add any recurrent layers, and return the width of what the last layers get."""
        self.state_size = 0
        return self.trunk.size

    def tensors(self, observations: Any) -> dict[str, Tensor]:
        return self.inputs.tensors(observations, self.actor.weight.device)

    def features(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Return the output of the actor's trunk, [row, feature]."""
        features: Tensor = self.trunk(self.inputs(parts))
        return features

    def step(self, parts: Mapping[str, Tensor]) -> ActorStep:
        """Return the actor's outputs, and the values too if the critic shares its trunk."""
        features = self.features(parts)
        values = None if self.critic_trunk else self.values(parts, features)
        return ActorStep(self.actor(features), None, values)

    def values(self, parts: Mapping[str, Tensor], features: Tensor | None = None) -> Tensor:
        """Return V(s), [row]. With a shared trunk, these rows' `features` save a forward pass."""
        if self.critic_trunk:
            hidden = self.critic_trunk(self.inputs(parts))
        else:
            hidden = self.features(parts) if features is None else features
        values: Tensor = self.critic(hidden)
        return values.squeeze(1)

    def forward(self, parts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the actor's outputs, [row, distribution.size], and the critic's values, [row]."""
        inputs = self.inputs(parts)
        features = self.trunk(inputs)
        critic_features = self.critic_trunk(inputs) if self.critic_trunk else features
        outputs = masked(self.actor(features), parts.get("action_masks"))
        return outputs, self.critic(critic_features).squeeze(1)

    def stored_bytes(self, observations: Any, rows: int) -> int:
        """Estimate the memory of a rollout with that many rows, like these observations."""
        row = sum(part[0].nbytes for part in self.tensors(observations).values())
        return rows * (row + ROW_BYTES + 16 * self.distribution.size + 8 * self.state_size)

    def batch_bytes(self, observations: Any, rows: int) -> int:
        """Estimate the memory of a gradient step on that many rows, with the optimiser's state."""
        row = {name: part[:1] for name, part in self.tensors(observations).items()}
        if self.state_size:
            row["state"] = self.actor.weight.new_zeros(1, self.state_size)
        inputs = 64 * self.state_size + sum(4 * part.numel() for part in row.values())
        return rows * inputs + training_bytes(self, lambda: self(row), rows)


class RecurrentActorCritic(ActorCritic):
    """Each trunk feeds a recurrent layer, and the last layers get the outputs of both.

    Rows have the "state" before their step. With "starts", they are sequences that begin where
    that is true. Without, each is a single step.
    """

    def _build_memory(self, arch: Architecture) -> int:
        assert arch.recurrent
        layer = arch.recurrent, self.trunk.size, arch.recurrent_size or 64
        self.memory = Recurrent(*layer)
        self.critic_memory = Recurrent(*layer) if self.critic_trunk else None
        self.state_size = self.memory.state_size * (2 if self.critic_trunk else 1)
        return self.trunk.size + self.memory.size

    def step(self, parts: Mapping[str, Tensor]) -> ActorStep:
        """Return the actor's outputs, and the state after this step."""
        inputs, size = self.inputs(parts), self.memory.state_size
        features = self.trunk(inputs)
        state = self.memory.step(features, parts["state"][:, :size])
        outputs = self.outputs_after(features, state)
        if self.critic_trunk and self.critic_memory:
            critic_state = self.critic_memory.step(
                self.critic_trunk(inputs), parts["state"][:, size:]
            )
            return ActorStep(outputs, torch.cat([state, critic_state], 1))
        return ActorStep(outputs, state, self.critic(self._beside(features, state)).squeeze(1))

    def _beside(self, features: Tensor, state: Tensor) -> Tensor:
        return torch.cat([features, state[:, : self.memory.size]], 1)

    def outputs_after(self, features: Tensor, state: Tensor) -> Tensor:
        """Return the actor's outputs, from a state that has already seen the trunk's `features`."""
        outputs: Tensor = self.actor(self._beside(features, state))
        return outputs

    def values(self, parts: Mapping[str, Tensor], features: Tensor | None = None) -> Tensor:
        inputs, states = self.inputs(parts), parts["state"][:, -self.memory.state_size :]
        trunk, memory = self.critic_trunk or self.trunk, self.critic_memory or self.memory
        values: Tensor = self.critic(_remember(memory, trunk(inputs), states, parts.get("starts")))
        return values.squeeze(1)

    def forward(self, parts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        states = parts["state"][:, : self.memory.state_size]
        hidden = _remember(self.memory, self.features(parts), states, parts.get("starts"))
        values = self.values(parts) if self.critic_trunk else self.critic(hidden).squeeze(1)
        return masked(self.actor(hidden), parts.get("action_masks")), values


def _remember(memory: Recurrent, features: Tensor, states: Tensor, starts: Tensor | None) -> Tensor:
    """Return the features with the recurrent layer's outputs beside them."""
    if starts is None:
        return torch.cat([features, memory.step(features, states)[:, : memory.size]], 1)
    return torch.cat([features, memory(features, states, starts)], 1)


def _head(inputs: int, outputs: int, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer
