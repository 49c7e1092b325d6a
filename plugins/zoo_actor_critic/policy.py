"""The policy that acts with an actor-critic network."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from zoo.nn import Inputs
from zoo.rl import NetworkPolicy, masked
from zoo_actor_critic.networks import ActorCritic, Architecture, RecurrentActorCritic


class ActorCriticPolicy(NetworkPolicy):
    kind = "actor-critic"
    takes_masks = True

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        symmetry: Mapping[str, Any] | None = None,
        **config: Any,
    ) -> None:
        arch = Architecture(**config)
        super().__init__(observation_space, action_space, **arch.model_dump(), symmetry=symmetry)
        network_class = RecurrentActorCritic if arch.recurrent else ActorCritic
        self.network = network_class(observation_space, action_space, arch)
        if isinstance(self.network, RecurrentActorCritic):  # acting needs only the actor's state
            self.recurrent_size = self.network.memory.state_size

    @property
    def inputs(self) -> Inputs:  # type: ignore[override]
        return self.network.inputs  # as an attribute, it would be stored twice

    def tensors(self, observations: Any) -> dict[str, Tensor]:
        parts = self.network.tensors(observations)
        if isinstance(self.network, RecurrentActorCritic):
            device = self.network.actor.weight.device
            parts["state"] = torch.as_tensor(self.recurrent_state, device=device)
        return parts

    def outputs_from(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Return the actor's logits or means. Any "state" has already seen these observations."""
        network, features = self.network, self.network.features(parts)
        if isinstance(network, RecurrentActorCritic):
            return network.outputs_after(features, parts["state"])
        outputs: Tensor = network.actor(features)
        return outputs

    def act(self, observations: Any, deterministic: bool) -> Any:
        (outputs, flips), distribution = self._outputs(observations), self.network.distribution
        actions = (
            distribution.mode(outputs) if deterministic else distribution.sample(outputs, self.rng)
        )
        return self.mirror_actions(distribution.for_env(actions), flips)

    def probabilities(self, observations: Any) -> NDArray[Any] | None:
        if not isinstance(self.action_space, spaces.Discrete):
            return None
        outputs, flips = self._outputs(observations)
        return np.asarray(self.mirror_columns(torch.from_numpy(outputs).softmax(1).numpy(), flips))

    @torch.no_grad()
    def update_recurrent_state(self, observations: Any, state: NDArray[Any]) -> NDArray[Any]:
        assert isinstance(self.network, RecurrentActorCritic)
        features = self.network.features(self.network.tensors(self.to_canonical(observations)[0]))
        state_before = torch.as_tensor(state, device=features.device)
        return self.network.memory.step(features, state_before).numpy(force=True)

    def predict_in_torch(
        self, observations: Any, state: Tensor | None, action_masks: Tensor | None
    ) -> tuple[Any, Tensor | None]:
        network, (observations, flips) = self.network, self.to_canonical(observations)
        parts = self.inputs.split(observations)
        if isinstance(network, RecurrentActorCritic) and state is not None:
            features = network.features(parts)  # once, for both the state and the outputs
            state = network.memory.step(features, state)
            outputs = network.outputs_after(features, state)
        else:
            outputs = self.outputs_from(parts)
        outputs = masked(outputs, self.mirror_columns(action_masks, flips))
        return self.mirror_actions(network.distribution.env_mode(outputs), flips), state

    def _outputs(self, observations: Any) -> tuple[NDArray[Any], Any]:
        """Return the masked outputs, on the canonical side, and which rows were mirrored."""
        masks, (observations, flips) = self.masks_for(observations), self.to_canonical(observations)
        outputs, masks = self.network_outputs(observations), self.mirror_columns(masks, flips)
        return masked(outputs, masks), flips
