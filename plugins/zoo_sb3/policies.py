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

import zoo
from zoo_sb3.spaces import by_key, channels_first, channels_first_space, parts, suits_cnn

ACTIVATIONS = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh, "silu": torch.nn.SiLU}


class Architecture(zoo.Settings):
    """The settings that a weights file records."""

    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field([64, 64], max_length=16)
    """The width of each dense layer: SB3's net_arch."""
    activation: Literal["relu", "tanh", "silu"] = "relu"
    """What follows each dense layer."""
    normalize_observations: bool = False
    """Whether VecNormalize standardises vectors. The weights keep its statistics."""


class Acting(zoo.Policy):
    """Acts with an SB3 `network`, which sees observations after `normalize`."""

    network: BasePolicy
    normalize: Callable[[Any], Any]

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        shown = self._shown(observations)
        if deterministic:
            return self.network.predict(shown, deterministic=True)[0]
        device = self.network.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(self.rng.integers(2**63))  # SB3 samples with the global generator
            actor: Any = getattr(self.network, "actor", self.network)
            if getattr(actor, "use_sde", False):
                actor.reset_noise(len(next(iter(by_key(shown).values()))))
            return self.network.predict(shown, deterministic=False)[0]

    @torch.no_grad()
    def probabilities(self, observations: Any) -> NDArray[Any] | None:
        network = self.network
        if not (
            isinstance(network, ActorCriticPolicy)
            and isinstance(self.action_space, spaces.Discrete)
        ):
            return None
        chosen: Any = network.get_distribution(network.obs_to_tensor(self._shown(observations))[0])
        return np.asarray(chosen.distribution.probs.cpu())

    @torch.no_grad()
    def scores(self, observations: Any) -> NDArray[Any] | None:
        network = self.network
        if not isinstance(network, DQNPolicy):
            return super().scores(observations)
        return np.asarray(network.q_net(network.obs_to_tensor(self._shown(observations))[0]).cpu())

    def _shown(self, observations: Any) -> Any:
        return self.normalize(channels_first(self.observation_space, observations))


def moments_state(moments: RunningMeanStd) -> dict[str, Any]:
    return {"mean": moments.mean, "var": moments.var, "count": moments.count}


def load_moments(moments: RunningMeanStd, state: Mapping[str, Any]) -> None:
    moments.mean, moments.var, moments.count = state["mean"], state["var"], state["count"]


class Stored(Acting):
    """Is rebuilt from its settings and arrays alone, so it needs no pickle."""

    algorithm: ClassVar[type[BaseAlgorithm]]
    fixed_arguments: ClassVar[Mapping[str, Any]] = {}

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], **config: Any
    ) -> None:
        shape = Architecture(**config)
        super().__init__(observation_space, action_space, **shape.model_dump())
        self.alias = "CnnPolicy" if suits_cnn(observation_space) else "MlpPolicy"
        if isinstance(observation_space, spaces.Dict):
            self.alias = "MultiInputPolicy"
        self.arguments = {
            "net_arch": shape.hidden,
            "activation_fn": ACTIVATIONS[shape.activation],
            **self.fixed_arguments,
        }
        build: Any = self.algorithm.policy_aliases[self.alias]
        seen = channels_first_space(observation_space)
        self.network = build(seen, action_space, lambda remaining: 0.0, **self.arguments)
        self.moments = {
            key: RunningMeanStd(shape=part.shape)
            for key, part in parts(seen).items()
            if shape.normalize_observations
            and isinstance(part, spaces.Box)
            and not is_image_space(part)
        }
        self.normalize = self._standardised

    def _standardised(self, observations: Any) -> Any:
        """What `VecNormalize` does at its defaults."""
        shown = by_key(observations)
        for key, moments in self.moments.items():
            scores = (shown[key] - moments.mean) / np.sqrt(moments.var + 1e-8)
            shown[key] = scores.clip(-10, 10).astype(np.float32)
        return shown if isinstance(observations, Mapping) else shown[""]

    def state_dict(self) -> dict[str, Any]:
        moments = {key: moments_state(each) for key, each in self.moments.items()}
        return {**super().state_dict(), "moments": moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for key, moments in self.moments.items():
            load_moments(moments, state["moments"][key])


class ActorCritic(Stored):
    kind, algorithm = "sb3-actor-critic", sb3.PPO


class DQN(Stored):
    kind, algorithm = "sb3-dqn", sb3.DQN


class DDPG(Stored):
    kind, algorithm = "sb3-ddpg", sb3.DDPG
    fixed_arguments = MappingProxyType({"n_critics": 1})


class TD3(Stored):
    kind, algorithm = "sb3-td3", sb3.TD3


class SAC(Stored):
    kind, algorithm = "sb3-sac", sb3.SAC
