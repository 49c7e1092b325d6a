"""Any zoo policy as an SB3 `BasePolicy`."""

from typing import Any

import torch
from numpy.typing import NDArray
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

import zoo


def as_base_policy(policy: zoo.Policy) -> BasePolicy:
    """Return an SB3 `BasePolicy` that acts as `policy` does. It cannot be trained."""
    return BasePolicyAdapter(policy)


class BasePolicyAdapter(BasePolicy):
    def __init__(self, policy: zoo.Policy) -> None:
        super().__init__(policy.observation_space, policy.action_space, normalize_images=False)
        self.policy = policy

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[NDArray[Any], Any]:
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> torch.Tensor:
        if self.policy.recurrent_size:
            raise zoo.ZooError("This policy is recurrent. Call `predict`, which carries its state.")
        arrays = (
            {key: part.numpy(force=True) for key, part in observation.items()}
            if isinstance(observation, dict)
            else observation.numpy(force=True)
        )
        return torch.as_tensor(self.predict(arrays, deterministic=deterministic)[0])

    forward = _predict

    def save(self, path: str) -> None:
        raise zoo.ZooError("SB3 could not load this policy. Keep its zoo weights, for zoo.load.")
