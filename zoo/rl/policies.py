"""Bases for the policies of off-policy agents. They handle the inputs and the mirror."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from zoo.nn import Bounds, Inputs, Layers
from zoo.nn.inputs import EPSILON
from zoo.protocols.mirror import Mirror
from zoo.protocols.policy import Policy
from zoo.rl.distributions import Categorical, masked

Array = NDArray[Any]


class PolicyLayers(Layers):
    """The settings that these policies are built from."""

    normalize_pictures: bool = False
    """Whether each pixel is standardised too, which removes a static background."""
    observation_epsilon: float = Field(default=EPSILON, ge=1e-30, le=1e30)
    """Is added to each vector entry's variance. A large one keeps quiet entries small."""
    mirror: Literal["auto", "canonical", "augment", "off"] = "auto"
    """How the env's symmetry is used. auto is canonical where it declares one."""


class NetworkPolicy(Policy):
    """With a `symmetry`, its networks see only the canonical side."""

    architecture: ClassVar[type[PolicyLayers]] = PolicyLayers
    networks: nn.Module

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        symmetry: Mapping[str, Any] | None = None,
        **config: Any,
    ) -> None:
        arch = self.architecture(**config)
        super().__init__(observation_space, action_space, **arch.model_dump(), symmetry=symmetry)
        self.canonical = Mirror(**symmetry) if symmetry else None
        self.inputs = Inputs(
            observation_space,
            arch.normalize_observations,
            arch.normalize_pictures,
            arch.observation_epsilon,
        )
        self._adapt_to_actions()
        self.build(arch)

    @abstractmethod
    def _adapt_to_actions(self) -> None: ...

    @abstractmethod
    def build(self, arch: Any) -> None:
        """Set `self.networks`, from an instance of `architecture`."""

    @abstractmethod
    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return what the policy acts on, [row, output], from the result of `self.inputs`."""

    @torch.no_grad()
    def network_outputs(self, observations: Any) -> Array:
        tensors = self.inputs.tensors(observations, next(self.networks.parameters()).device)
        return np.asarray(self.forward(self.inputs(tensors)).numpy(force=True))

    def _to_canonical(self, observations: Any) -> tuple[Any, Any]:
        """Return the observations as the networks see them, and which rows were mirrored."""
        if not self.canonical:
            return observations, None
        flips = self.canonical.flips(observations)
        return self.canonical.observations(observations, flips), flips

    def _canonical_outputs(self, observations: Any) -> tuple[Tensor, Tensor | None]:
        """Return the outputs for a batch of tensors, and which rows were mirrored for them."""
        observations, flips = self._to_canonical(observations)
        return self.forward(self.inputs(self.inputs.split(observations))), flips


class ContinuousPolicy(NetworkPolicy):
    action_space: spaces.Box

    def _adapt_to_actions(self) -> None:
        self.bounds, self.size = Bounds(self.action_space), spaces.flatdim(self.action_space)
        self.for_env = self.bounds.for_env

    @abstractmethod
    def scaled_actions(self, outputs: Array, deterministic: bool) -> Array:
        """Return actions, [row, action], on a scale where the bounds are -1 and 1."""

    def act(self, observations: Any, deterministic: bool) -> Array:
        observations, flips = self._to_canonical(observations)
        scaled = self.scaled_actions(self.network_outputs(observations), deterministic)
        actions = self.for_env(scaled)
        return np.asarray(self.canonical.actions(actions, flips)) if self.canonical else actions

    def scaled_mode(self, outputs: Tensor) -> Tensor:
        """Return the deterministic `scaled_actions`, for a tensor."""
        return outputs

    def predict_in_torch(
        self, observations: Any, state: Tensor | None, action_masks: Tensor | None
    ) -> tuple[Tensor, None]:
        outputs, flips = self._canonical_outputs(observations)
        actions = self.bounds.for_env_in_torch(self.scaled_mode(outputs))
        return self.canonical.actions(actions, flips) if self.canonical else actions, None


class DiscretePolicy(NetworkPolicy):
    """Its network gives a score for each action."""

    takes_masks = True
    action_space: spaces.Discrete[np.int64]

    def _adapt_to_actions(self) -> None:
        self.canonical = self.canonical and self.canonical.by_index(self.action_space)
        self.for_env, self.size = Categorical(self.action_space).for_env, int(self.action_space.n)

    def scores(self, observations: Any) -> Array:
        """Return the scores, which are minus infinity for an illegal action."""
        masks = self.masks_for(observations)
        observations, flips = self._to_canonical(observations)
        scores = self.network_outputs(observations)
        if self.canonical:
            scores = self.canonical.action_masks(scores, flips)  # they are ordered as masks are
        return scores if masks is None else np.where(masks, scores, -np.inf)

    def predict_in_torch(
        self, observations: Any, state: Tensor | None, action_masks: Tensor | None
    ) -> tuple[Tensor, None]:
        scores, flips = self._canonical_outputs(observations)
        if self.canonical:
            scores = self.canonical.action_masks(scores, flips)
        return masked(scores, action_masks).argmax(1) + int(self.action_space.start), None
