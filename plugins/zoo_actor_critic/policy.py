"""The policy that acts with an actor-critic network."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo.rl import masked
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
    def update_recurrent_state(self, observations: Any, state: NDArray[Any]) -> NDArray[Any]:
        assert isinstance(self.network, RecurrentActorCritic)
        features = self._features(observations)[0]
        state_before = torch.as_tensor(state, device=features.device)
        return self.network.memory.step(features, state_before).numpy(force=True)

    @torch.no_grad()
    def _outputs(self, observations: Any) -> tuple[Tensor, Any]:
        """Return the actor's outputs, and which observations were mirrored for it."""
        network, masks = self.network, self.masks_for(observations)
        features, flips = self._features(observations)
        if isinstance(network, RecurrentActorCritic):
            state = torch.as_tensor(self.recurrent_state, device=features.device)
            outputs = network.outputs_after(features, state).cpu()
        else:
            outputs = network.actor(features).cpu()
        if self.canonical:
            masks = self.canonical.action_masks(masks, flips)
        return masked(outputs, None if masks is None else torch.from_numpy(masks)), flips

    def _features(self, observations: Any) -> tuple[Tensor, Any]:
        flips = self.canonical and self.canonical.flips(observations)
        if self.canonical:
            observations = self.canonical.observations(observations, flips)
        return self.network.features(self.network.tensors(observations)), flips
