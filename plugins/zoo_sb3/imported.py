"""The policies that play the networks of model.zip files, with their masks and their state."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from numpy.typing import NDArray
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor

from zoo import rl
from zoo_sb3 import in_torch
from zoo_sb3.policies import SB3Policy
from zoo_sb3.preprocessing import Preprocessing


class ImportedPolicy(SB3Policy):
    """An SB3 network, with the preprocessing that its wrappers applied in training."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        network: BasePolicy,
        preprocessing: Preprocessing,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.network, self.preprocessing = network, preprocessing

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        actions = super().act(observations, deterministic)
        if self.action_space is self.network.action_space:
            return actions
        return actions.astype(self.action_space.dtype)

    def _network_input(self, observations: Any) -> Any:
        return self.preprocessing(observations)


class MaskablePolicy(ImportedPolicy):
    """The policy of sb3-contrib's MaskablePPO."""

    takes_masks = needs_masks = True

    def _distribution(self, inputs: Any, masks: Any) -> Any:
        network: Any = self.network
        return network.get_distribution(network.obs_to_tensor(inputs)[0], masks)

    def _predict(self, inputs: Any, deterministic: bool, masks: Any) -> NDArray[Any]:
        network: Any = self.network
        return np.asarray(
            network.predict(inputs, deterministic=deterministic, action_masks=masks)[0]
        )

    def _mode_in_torch(self, inputs: Any, state: Any, masks: Any) -> tuple[Tensor, None]:
        network: Any = self.network
        features = BasePolicy.extract_features(network, inputs, network.pi_features_extractor)
        logits = network.action_net(network.mlp_extractor.forward_actor(features))
        return rl.Categorical(self.action_space).env_mode(rl.masked(logits, masks)), None


class RecurrentPolicy(ImportedPolicy):
    """The policy of sb3-contrib's RecurrentPPO.

    Its `predict` updates the LSTM and acts in one call. So the state here is the LSTM's from before
    the latest observation, followed by that from after it.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        lstm: Any = self.network.lstm_actor
        self._shape = 2, lstm.num_layers, lstm.hidden_size  # h and c
        self._size = math.prod(self._shape)
        self.recurrent_size = 2 * self._size

    def update_recurrent_state(self, observations: Any, state: NDArray[Any]) -> NDArray[Any]:
        before, inputs = state[:, self._size :], self._network_input(observations)
        _, after = self.network.predict(inputs, self._lstm_state(before), deterministic=True)
        return np.hstack([before, np.moveaxis(np.array(after), 2, 0).reshape(len(state), -1)])

    def _lstm_state(self, rows: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        """Convert (batch, size) to h and c, each (layer, batch, unit)."""
        return tuple(np.ascontiguousarray(np.moveaxis(rows.reshape(-1, *self._shape), 0, 2)))

    def _distribution(self, inputs: Any, masks: Any) -> Any:
        network: Any = self.network
        state = self._lstm_state(self.recurrent_state[:, : self._size])
        starts = torch.zeros(len(self.recurrent_state))
        tensors = network.obs_to_tensor(inputs)[0]
        return network.get_distribution(tensors, tuple(map(torch.from_numpy, state)), starts)[0]

    def _predict(self, inputs: Any, deterministic: bool, masks: Any) -> NDArray[Any]:
        state = self._lstm_state(self.recurrent_state[:, : self._size])
        return self.network.predict(inputs, state, deterministic=deterministic)[0]

    def _mode_in_torch(self, inputs: Any, state: Any, masks: Any) -> tuple[Tensor, Tensor]:
        network: Any = self.network
        features = BasePolicy.extract_features(network, inputs, network.pi_features_extractor)
        before = state[:, self._size :]
        outputs, after = in_torch.lstm_step(network.lstm_actor, features, before)
        latent = network.mlp_extractor.forward_actor(outputs)
        return network._get_action_dist_from_latent(latent).mode(), torch.cat([before, after], 1)


def policy_class_for(network: BasePolicy) -> type[ImportedPolicy]:
    packages = {base.__module__.rpartition(".")[0] for base in type(network).__mro__}
    if "sb3_contrib.common.maskable" in packages:
        return MaskablePolicy
    return RecurrentPolicy if "sb3_contrib.common.recurrent" in packages else ImportedPolicy
