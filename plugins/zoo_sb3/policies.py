"""SB3's networks as zoo policies, with the normaliser's statistics beside the weights."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pydantic import Field
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor

import zoo
from zoo.nn import Inputs
from zoo_sb3 import in_torch
from zoo_sb3.normalizer import standardized
from zoo_sb3.spaces import by_key, channels_first, channels_first_space, parts, suits_cnn

ACTIVATIONS = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh, "silu": torch.nn.SiLU}
EPSILON, CLIP = 1e-8, 10  # the defaults of VecNormalize


class Architecture(zoo.Settings):
    """The settings that a weights file records."""

    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field([64, 64], max_length=16)
    """The width of each dense layer: SB3's net_arch."""
    activation: Literal["relu", "tanh", "silu"] = "relu"
    """The activation function after each dense layer."""
    normalize_observations: bool = False
    """Whether VecNormalize standardises vectors. The weights keep its statistics."""


class SB3Policy(zoo.Policy):
    """A policy that passes observations through `normalize` and then an SB3 `network`."""

    network: BasePolicy
    normalize: Callable[[Any], Any]

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        inputs, masks = self._network_input(observations), self.masks_for(observations)
        if deterministic:
            return self._predict(inputs, True, masks)
        device = self.network.device
        is_cuda = device.type == "cuda"
        with torch.random.fork_rng([device] if is_cuda else []):
            # SB3 samples with its device's global generator, and only that one is restored.
            generator = (
                torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator
            )
            generator.manual_seed(int(self.rng.integers(2**63)))
            actor: Any = getattr(self.network, "actor", self.network)
            if getattr(actor, "use_sde", False):
                actor.reset_noise(len(next(iter(by_key(inputs).values()))))
            return self._predict(inputs, False, masks)

    def _predict(self, inputs: Any, deterministic: bool, masks: Any) -> NDArray[Any]:
        return self.network.predict(inputs, deterministic=deterministic)[0]

    def _distribution(self, inputs: Any, masks: Any) -> Any:
        """Return SB3's distribution of the actions, or None if the network has none."""
        if not isinstance(network := self.network, ActorCriticPolicy):
            return None
        return network.get_distribution(network.obs_to_tensor(inputs)[0])

    @torch.no_grad()
    def probabilities(self, observations: Any) -> NDArray[Any] | None:
        if not isinstance(self.action_space, spaces.Discrete):
            return None
        found = self._distribution(self._network_input(observations), self.masks_for(observations))
        return None if found is None else np.asarray(found.distribution.probs.cpu())

    @torch.no_grad()
    def scores(self, observations: Any) -> NDArray[Any] | None:
        network = self.network
        if not isinstance(network, DQNPolicy):
            return super().scores(observations)
        return np.asarray(
            network.q_net(network.obs_to_tensor(self._network_input(observations))[0]).cpu()
        )

    def _network_input(self, observations: Any) -> Any:
        raise NotImplementedError

    def predict_in_torch(
        self, observations: Any, state: Tensor | None, action_masks: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        with in_torch.unchecked_distributions():
            inputs = self._network_input_in_torch(observations)
            actions, state = self._mode_in_torch(inputs, state, action_masks)
        return in_torch.within_bounds(self.network, actions), state

    def _network_input_in_torch(self, observations: Any) -> Any:
        return self._network_input(observations)

    def _mode_in_torch(self, inputs: Any, state: Any, masks: Any) -> tuple[Tensor, Tensor | None]:
        return self.network._predict(inputs, deterministic=True), None


def moments_state(moments: RunningMeanStd) -> dict[str, Any]:
    return {"mean": moments.mean, "var": moments.var, "count": moments.count}


def load_moments(moments: RunningMeanStd, state: Mapping[str, Any]) -> None:
    moments.mean, moments.var, moments.count = state["mean"], state["var"], state["count"]


def _initial_centres(space: Space[Any]) -> dict[str, NDArray[Any]]:
    """Return the offsets that are too large for float32, by key, if a new run has seen any.

    SB3's buffers have the type of the space, so an unsigned part cannot be shifted.
    """
    found = Inputs(space, normalize=True).centres
    return {
        key: found[index].middle.astype(part.dtype)
        for index, (key, part) in enumerate(parts(space).items())
        if index in found and np.dtype(part.dtype).kind != "u"
    }


class RebuildablePolicy(SB3Policy):
    """An SB3 policy that is rebuilt from its settings and arrays, so it needs no pickle."""

    algorithm: ClassVar[type[BaseAlgorithm]]
    fixed_arguments: ClassVar[Mapping[str, Any]] = {}

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], **config: Any
    ) -> None:
        architecture = Architecture(**config)
        super().__init__(observation_space, action_space, **architecture.model_dump())
        self.alias = "CnnPolicy" if suits_cnn(observation_space) else "MlpPolicy"
        if isinstance(observation_space, spaces.Dict):
            self.alias = "MultiInputPolicy"
        self.arguments = {
            "net_arch": architecture.hidden,
            "activation_fn": ACTIVATIONS[architecture.activation],
            **self.fixed_arguments,
        }
        build: Any = self.algorithm.policy_aliases[self.alias]
        input_space = channels_first_space(observation_space)
        self.network = build(input_space, action_space, lambda remaining: 0.0, **self.arguments)
        self.moments = {
            key: RunningMeanStd(shape=part.shape)
            for key, part in parts(input_space).items()
            if architecture.normalize_observations
            and isinstance(part, spaces.Box)
            and not is_image_space(part)
        }
        self.normalize = self._standardize
        self.centres = _initial_centres(observation_space)

    def prepared(self, observations: Any) -> Any:
        """Return arrays or tensors as SB3 gets them: centred, and with their channels first."""
        inputs = by_key(observations)
        for key, centre in self.centres.items():
            is_tensor = isinstance(inputs[key], Tensor)
            inputs[key] = inputs[key] - (torch.tensor(centre) if is_tensor else centre)
        centred = inputs if isinstance(observations, Mapping) else inputs[""]
        return channels_first(self.observation_space, centred)

    def _network_input(self, observations: Any) -> Any:
        return self.normalize(self.prepared(observations))

    def _standardize(self, observations: Any) -> Any:
        """Standardise and clip observations, as `VecNormalize` does with its defaults."""
        inputs = by_key(observations)
        for key, moments in self.moments.items():
            inputs[key] = standardized(inputs[key], moments, EPSILON, CLIP)
        return inputs if isinstance(observations, Mapping) else inputs[""]

    def _network_input_in_torch(self, observations: Any) -> Any:
        return self._standardize(self.prepared(observations))

    def state_dict(self) -> dict[str, Any]:
        moments = {key: moments_state(each) for key, each in self.moments.items()}
        centres = {"centres": self.centres} if self.centres else {}
        return {**super().state_dict(), "moments": moments, **centres}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.centres = dict(state.get("centres", {}))
        for key, moments in self.moments.items():
            load_moments(moments, state["moments"][key])


class ActorCritic(RebuildablePolicy):
    kind, algorithm = "sb3-actor-critic", sb3.PPO


class DQN(RebuildablePolicy):
    kind, algorithm = "sb3-dqn", sb3.DQN


class DDPG(RebuildablePolicy):
    kind, algorithm = "sb3-ddpg", sb3.DDPG
    fixed_arguments = MappingProxyType({"n_critics": 1})


class TD3(RebuildablePolicy):
    kind, algorithm = "sb3-td3", sb3.TD3


class SAC(RebuildablePolicy):
    kind, algorithm = "sb3-sac", sb3.SAC
