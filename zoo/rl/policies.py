"""Bases for policies that act with networks. They handle the inputs, the mirror and the masks."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.nn import Bounds, Inputs, InputSettings, ReturnScale
from zoo.protocols.mirror import Mirror
from zoo.protocols.policy import Policy
from zoo.recording import Recorder
from zoo.rl.distributions import Categorical, masked

Array = NDArray[Any]


class NetworkPolicy(Policy):
    """With a `symmetry` in its config, its networks see only the canonical side."""

    inputs: Inputs
    recorder: Recorder | None = None  # which replays `outputs_from`, in a run's evaluations

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], **config: Any):
        super().__init__(observation_space, action_space, **config)
        self.canonical = Mirror(**config["symmetry"]) if config.get("symmetry") else None
        self._by_index = self.canonical and self.canonical.by_index(action_space)

    @abstractmethod
    def tensors(self, observations: Any) -> dict[str, Tensor]:
        """Return what `outputs_from` takes: `inputs.tensors`, on the networks' device."""

    @abstractmethod
    def outputs_from(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Return what the policy acts on, [row, output], from the parts of observations."""

    @torch.no_grad()
    def network_outputs(self, observations: Any) -> Array:
        """Return `outputs_from` for a batch of the env's observations, with no mirror."""
        parts = self.tensors(observations)
        if self.recorder:
            return self.recorder.call(NetworkPolicy._outputs_from, (self, parts)).numpy()
        return self.outputs_from(parts).numpy(force=True)

    def _outputs_from(self, parts: Mapping[str, Tensor]) -> Tensor:
        return self.outputs_from(parts)

    def to_canonical(self, observations: Any) -> tuple[Any, Any]:
        """Return the observations as the networks see them, and which rows were mirrored."""
        if not self.canonical:
            return observations, None
        flips = self.canonical.flips(observations)
        return self.canonical.observations(observations, flips), flips

    def mirror_actions(self, actions: Any, flips: Any) -> Any:
        """Mirror the env's actions in the rows that `to_canonical` mirrored."""
        return self.canonical.actions(actions, flips) if self.canonical else actions

    def mirror_columns(self, values: Any, flips: Any) -> Any:
        """Do the same to masks or scores, [row, action]. None stays None."""
        return self._by_index.action_masks(values, flips) if self._by_index else values

    def masked_outputs(self, observations: Any) -> Array:
        """Return the outputs in the env's order, with minus infinity for an illegal action."""
        masks, (observations, flips) = self.masks_for(observations), self.to_canonical(observations)
        scores: Array = self.mirror_columns(self.network_outputs(observations), flips)
        return scores if masks is None else np.where(masks, scores, -np.inf)


class PolicyLayers(InputSettings):
    """The settings that an off-policy agent's policy is built from."""

    normalize_rewards: bool = False
    """Whether the critics learn from rewards that are divided by a running scale of the return."""
    mirror: Literal["auto", "canonical", "augment", "off"] = "auto"
    """How the env's symmetry is used. auto is canonical where it declares one."""


class ReplayPolicy(NetworkPolicy):
    """The policy of an off-policy agent, which holds all that is trained in `networks`."""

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
        self.inputs = arch.inputs_for(observation_space)
        # It belongs to the weights, so that training on from them keeps the critics' unit.
        self.return_scale = ReturnScale() if arch.normalize_rewards else None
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

    def tensors(self, observations: Any) -> dict[str, Tensor]:
        return self.inputs.tensors(observations, next(self.networks.parameters()).device)

    def outputs_from(self, parts: Mapping[str, Tensor]) -> Tensor:
        return self.forward(self.inputs(parts))


class ContinuousPolicy(ReplayPolicy):
    def _adapt_to_actions(self) -> None:
        self.bounds, self.size = Bounds(self.action_space), spaces.flatdim(self.action_space)
        self.for_env = self.bounds.for_env

    @abstractmethod
    def scaled_actions(self, outputs: Array, deterministic: bool) -> Array:
        """Return actions, [row, action], on a scale where the bounds are -1 and 1."""

    def act(self, observations: Any, deterministic: bool) -> Any:
        observations, flips = self.to_canonical(observations)
        scaled = self.scaled_actions(self.network_outputs(observations), deterministic)
        return self.mirror_actions(self.for_env(scaled), flips)

    def scaled_mode(self, outputs: Tensor) -> Tensor:
        """Return the deterministic `scaled_actions`, for a tensor."""
        return outputs

    def predict_in_torch(
        self, observations: Any, state: Tensor | None, action_masks: Tensor | None
    ) -> tuple[Tensor, None]:
        observations, flips = self.to_canonical(observations)
        outputs = self.outputs_from(self.inputs.split(observations))
        actions = self.bounds.for_env_in_torch(self.scaled_mode(outputs))
        return self.mirror_actions(actions, flips), None


class DiscretePolicy(ReplayPolicy):
    """Its network gives a score for each action."""

    takes_masks = True
    action_space: spaces.Discrete[np.int64]

    def _adapt_to_actions(self) -> None:
        self.for_env, self.size = Categorical(self.action_space).for_env, int(self.action_space.n)

    def scores(self, observations: Any) -> Array:
        return self.masked_outputs(observations)

    def predict_in_torch(
        self, observations: Any, state: Tensor | None, action_masks: Tensor | None
    ) -> tuple[Tensor, None]:
        observations, flips = self.to_canonical(observations)
        scores = self.mirror_columns(self.outputs_from(self.inputs.split(observations)), flips)
        return masked(scores, action_masks).argmax(1) + int(self.action_space.start), None
