"""The policies of the offline agents."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor, nn

from zoo.nn import Bounds, Layers, Network
from zoo.rl import NetworkPolicy, masked

Array = NDArray[Any]
Parts = Mapping[str, Tensor]


class Architecture(Layers, defaults={"normalize_observations": True}):
    pass


class Critic(Network):
    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]], actions: int, architecture: Layers
    ) -> None:
        """Use an MLP for a single vector, since a named network takes no action as input."""
        mlp = architecture.model_copy(update={"network": "mlp"})
        super().__init__(shapes, 1, mlp if set(shapes) == {"vector"} else architecture, actions)


class Clone(NetworkPolicy):
    """The policy of BC and TD3+BC. Its actor outputs logits, or actions before tanh."""

    kind = "clone"
    takes_masks = True

    def __init__(
        self, observation_space: Space[Any], action_space: Any, critic: bool = False, **config: Any
    ) -> None:
        architecture = Architecture(**config)
        super().__init__(
            observation_space, action_space, **architecture.model_dump(), critic=critic
        )
        self.inputs = architecture.inputs_for(observation_space)
        shapes, size = self.inputs.shapes, spaces.flatdim(action_space)
        self.actor = Network(shapes, size, architecture)
        self.critics = nn.ModuleList(
            Critic(shapes, size, architecture) for _ in range(2 if critic else 0)
        )

    def tensors(self, observations: Any) -> dict[str, Tensor]:
        return self.inputs.tensors(observations, self.actor.head.weight.device)

    def outputs_from(self, parts: Parts) -> Tensor:
        outputs: Tensor = self.actor(self.inputs(parts))
        return outputs

    def scores(self, observations: Any) -> Array | None:
        discrete = isinstance(self.action_space, spaces.Discrete)
        return self.masked_outputs(observations) if discrete else None

    def probabilities(self, observations: Any) -> Array | None:
        logits = self.scores(observations)
        return None if logits is None else softmax(logits.astype(float), axis=1)

    def act(self, observations: Any, deterministic: bool) -> Any:
        outputs, space = self.masked_outputs(observations), self.action_space
        if isinstance(space, spaces.Box):
            return Bounds(space).for_env(np.tanh(outputs))
        noise = 0 if deterministic else self.rng.gumbel(size=outputs.shape)
        return np.asarray((outputs + noise).argmax(1) + getattr(space, "start", 0), space.dtype)

    def predict_in_torch(
        self, observations: Any, state: Tensor | None, action_masks: Tensor | None
    ) -> tuple[Tensor, None]:
        outputs, space = self.outputs_from(self.inputs.split(observations)), self.action_space
        if isinstance(space, spaces.Box):
            return Bounds(space).for_env_in_torch(outputs.tanh()), None
        return masked(outputs, action_masks).argmax(1) + int(getattr(space, "start", 0)), None


class QValues(NetworkPolicy):
    """A greedy policy over Q values, whether or not it is asked to be deterministic.

    With a `threshold`, it allows only the actions whose probability under its clone of the
    behaviour policy is at least that fraction of the likeliest action's.
    """

    kind = "q-values"
    takes_masks = True
    action_space: spaces.Discrete[np.int64]

    def __init__(
        self, observation_space: Space[Any], action_space: Any, threshold: float = 0, **config: Any
    ) -> None:
        architecture = Architecture(**config)
        super().__init__(
            observation_space, action_space, **architecture.model_dump(), threshold=threshold
        )
        self.inputs = architecture.inputs_for(observation_space)
        layout = self.inputs.shapes, int(action_space.n), architecture
        self.q, self.threshold = Network(*layout), threshold
        self.clone = Network(*layout) if threshold else None

    def allowed_values(self, inputs: Parts, action_masks: Tensor | None = None) -> Tensor:
        """Return Q values, [row, action], with minus infinity for illegal and ruled-out actions."""
        values: Tensor = self.q(inputs)
        if action_masks is not None:
            values = values.masked_fill(~action_masks, -math.inf)
        if not self.clone:
            return values
        logits = masked(self.clone(inputs), action_masks)
        unlikely = logits - logits.amax(1, keepdim=True) < math.log(self.threshold)
        return values.masked_fill(unlikely, -math.inf)

    def tensors(self, observations: Any) -> dict[str, Tensor]:
        device, masks = self.q.head.weight.device, self.masks_for(observations)
        legal = {} if masks is None else {"action_masks": torch.as_tensor(masks, device=device)}
        return self.inputs.tensors(observations, device) | legal

    def outputs_from(self, parts: Parts) -> Tensor:
        """Return `allowed_values`. The likeliest action depends on any "action_masks"."""
        return self.allowed_values(self.inputs(parts), parts.get("action_masks"))

    def scores(self, observations: Any) -> Array:
        return self.network_outputs(observations)

    def act(self, observations: Any, deterministic: bool) -> Array:
        space = self.action_space
        return np.asarray(self.scores(observations).argmax(1) + space.start, space.dtype)

    def predict_in_torch(
        self, observations: Any, state: Tensor | None, action_masks: Tensor | None
    ) -> tuple[Tensor, None]:
        values = self.allowed_values(self.inputs(self.inputs.split(observations)), action_masks)
        return values.argmax(1) + int(self.action_space.start), None
