"""The policy that acts with an actor-critic network."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo.rl import ILLEGAL, masked
from zoo_actor_critic.networks import ActorCritic, Architecture, RecurrentActorCritic


class ActorCriticPolicy(zoo.Policy):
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
        self.canonical = zoo.Mirror(**symmetry) if symmetry else None
        self._by_index = self.canonical and self.canonical.by_index(action_space)

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        (outputs, flips), distribution = self._outputs(observations), self.network.distribution
        if deterministic:
            actions = distribution.for_env(distribution.mode(outputs))
        else:
            actions = distribution.for_env(distribution.sample(outputs, self.rng))
        return self.canonical.actions(actions, flips) if self.canonical else actions

    def probabilities(self, observations: Any) -> NDArray[Any] | None:
        if not isinstance(self.action_space, spaces.Discrete):
            return None
        outputs, flips = self._outputs(observations)
        rows = torch.from_numpy(outputs).softmax(1).numpy()
        if self._by_index:
            rows[flips] = rows[flips][:, self._by_index.actions(range(rows.shape[1]))]
        return rows

    @torch.no_grad()
    def update_recurrent_state(self, observations: Any, state: NDArray[Any]) -> NDArray[Any]:
        assert isinstance(self.network, RecurrentActorCritic)
        features = self._features(self._canonical(observations)[0])
        state_before = torch.as_tensor(state, device=features.device)
        return self.network.memory.step(features, state_before).numpy(force=True)

    def predict_in_torch(
        self, observations: Any, state: Tensor | None, action_masks: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        network, (observations, flips) = self.network, self._canonical(observations)
        features = network.features(network.inputs.split(observations))
        if isinstance(network, RecurrentActorCritic) and state is not None:
            state = network.memory.step(features, state)
            outputs = network.outputs_after(features, state)
        else:
            outputs = network.actor(features)
        if self._by_index:
            action_masks = self._by_index.action_masks(action_masks, flips)
        actions = network.distribution.env_mode(masked(outputs, action_masks))
        return self.canonical.actions(actions, flips) if self.canonical else actions, state

    @torch.no_grad()
    def network_outputs(self, observations: Any) -> NDArray[Any]:
        """Return the actor's logits or means, with no mask and no mirror."""
        network, features = self.network, self._features(observations)
        if isinstance(network, RecurrentActorCritic):
            state = torch.as_tensor(self.recurrent_state, device=features.device)
            return network.outputs_after(features, state).numpy(force=True)
        return np.asarray(network.actor(features).numpy(force=True))

    def _outputs(self, observations: Any) -> tuple[NDArray[Any], Any]:
        """Return the actor's masked outputs, and which observations were mirrored for it."""
        masks, (observations, flips) = self.masks_for(observations), self._canonical(observations)
        outputs = self.network_outputs(observations)
        if self._by_index:
            masks = self._by_index.action_masks(masks, flips)
        return outputs if masks is None else np.where(masks, outputs, np.float32(ILLEGAL)), flips

    def _canonical(self, observations: Any) -> tuple[Any, Any]:
        if not self.canonical:
            return observations, None
        flips = self.canonical.flips(observations)
        return self.canonical.observations(observations, flips), flips

    def _features(self, observations: Any) -> Tensor:
        return self.network.features(self.network.tensors(observations))
