"""The network that the actor-critic agents train, and the policy that acts with it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

import zoo
from zoo.nn import Features, Inputs, Layers, training_bytes
from zoo.rl import distribution_for

ROW_BYTES = 100  # for the rewards, values and advantages of a step, and the sums between them


class Architecture(Layers, defaults={"activation": "tanh"}):
    shared_trunk: bool = False
    """Whether actor and critic share all but their last layers."""
    normalize_pictures: bool = False
    """Whether each pixel is standardised too, which removes a static background."""
    mirror: Literal["off", "canonical", "augment"] = "off"
    """How the env's symmetry is used: canonical shows one side only, augment mirrors episodes."""


class ActorCritic(nn.Module):
    def __init__(self, observations: Space[Any], actions: Space[Any], arch: Architecture) -> None:
        super().__init__()
        distribution = distribution_for(actions)
        if distribution is None:
            raise zoo.ZooError(f"An actor-critic policy cannot act in {actions}.")
        self.distribution = distribution
        self.inputs = Inputs(observations, arch.normalize_observations, arch.normalize_pictures)
        layers = (self.inputs.shapes, arch.network, arch.hidden, arch.activation)
        self.trunk = Features(*layers)
        self.critic_trunk = None if arch.shared_trunk else Features(*layers)
        # Small outputs make the first policy nearly uniform.
        self.actor = _head(self.trunk.size, distribution.size, gain=0.01)
        self.critic = _head(self.trunk.size, 1, gain=1)

    def tensors(self, observations: Any) -> dict[str, Tensor]:
        return self.inputs.tensors(observations, self.actor.weight.device)

    def outputs(self, parts: Mapping[str, Tensor]) -> Tensor:
        outputs: Tensor = self.actor(self.features(parts))
        return outputs

    def features(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Return the input of the actor's last layer, [row, feature]."""
        features: Tensor = self.trunk(self.inputs(parts))
        return features

    def values(self, parts: Mapping[str, Tensor], features: Sequence[Tensor] = ()) -> Tensor:
        """Return V(s), [row]. With a shared trunk, these rows' `features` save a forward pass."""
        if self.critic_trunk:
            hidden = self.critic_trunk(self.inputs(parts))
        else:
            hidden = torch.cat([*features]) if features else self.features(parts)
        values: Tensor = self.critic(hidden)
        return values.squeeze(1)

    def forward(self, parts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the actor's outputs, [row, distribution.size], and the critic's values, [row]."""
        inputs = self.inputs(parts)
        features = self.trunk(inputs)
        critic_features = self.critic_trunk(inputs) if self.critic_trunk else features
        return self.actor(features), self.critic(critic_features).squeeze(1)

    def stored_bytes(self, observations: Any, rows: int) -> int:
        """Estimate the memory of a rollout with that many rows, like these observations."""
        row = sum(part[0].nbytes for part in self.tensors(observations).values())
        return rows * (row + ROW_BYTES + 16 * self.distribution.size)

    def batch_bytes(self, observations: Any, rows: int) -> int:
        """Estimate the memory of a gradient step on that many rows, with the optimiser's state."""
        row = {name: part[:1] for name, part in self.tensors(observations).items()}
        inputs = sum(4 * part.numel() for part in row.values())
        return rows * inputs + training_bytes(self, lambda: self(row), rows)


def _head(inputs: int, outputs: int, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class ActorCriticPolicy(zoo.Policy):
    kind = "actor-critic"

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        symmetry: Mapping[str, Any] | None = None,
        **config: Any,
    ) -> None:
        arch = Architecture(**config)
        super().__init__(observation_space, action_space, **arch.model_dump(), symmetry=symmetry)
        self.network = ActorCritic(observation_space, action_space, arch)
        self.canonical = zoo.Mirror(**symmetry) if symmetry else None

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        (outputs, flips), distribution = self._outputs(observations), self.network.distribution
        if deterministic:
            actions = distribution.for_env(distribution.mode(outputs.numpy()))
        else:
            actions = distribution.for_env(distribution.sample(outputs.numpy(), self.rng))
        return self.canonical.actions(actions, flips) if self.canonical else actions

    def probabilities(self, observations: Any) -> NDArray[Any] | None:
        if not isinstance(self.action_space, spaces.Discrete):
            return None
        outputs, flips = self._outputs(observations)
        rows = outputs.softmax(1).numpy()
        if self.canonical:
            rows[flips] = rows[flips][:, self.canonical.actions(range(rows.shape[1]))]
        return rows

    @torch.no_grad()
    def _outputs(self, observations: Any) -> tuple[Tensor, Any]:
        """Return the actor's outputs, and which observations were mirrored for it."""
        flips = self.canonical and self.canonical.flips(observations)
        if self.canonical:
            observations = self.canonical.observations(observations, flips)
        return self.network.outputs(self.network.tensors(observations)).cpu(), flips
