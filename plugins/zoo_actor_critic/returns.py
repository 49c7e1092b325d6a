"""Returns and advantages. Arrays are [time, env]."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.nn import RunningMoments

Array = NDArray[Any]
EPS = 0.01


def advantages(
    rewards: Array, values: Array, next_values: Array, ended: Array, gamma: float, lam: float
) -> Array:
    """Generalised advantage estimation (Schulman et al., 2016).

        A[t] = r[t] + gamma * V'[t] - V[t] + gamma * lam * A[t + 1] * (1 - ended[t])

    V' is `next_values`: the value of where step t led. That is 0 after a termination, and the
    value of the true final observation after a truncation. With lam = 1, A + V is the plain return.
    """
    result = rewards + gamma * next_values - values
    carried = gamma * lam * ~ended
    for t in reversed(range(len(result) - 1)):
        result[t] += carried[t] * result[t + 1]
    return np.asarray(result, np.float32)


def discounted(rewards: Array, final_value: float, gamma: float) -> Array:
    """One episode's G[t] = r[t] + gamma * G[t + 1], which after the last step is `final_value`."""
    returns = np.empty(len(rewards))
    for t, reward in reversed(list(enumerate(rewards.tolist()))):
        returns[t] = final_value = reward + gamma * final_value
    return returns


def h(values: Any) -> Array:
    """sign(z) * (sqrt(|z| + 1) - 1) + eps * z, of the transformed Bellman operator.

    Pohlen et al. (2018) have G[t] = h(r[t] + gamma * h_inverse(G[t + 1])). The inner pairs cancel,
    which leaves h of the plain return that starts from h_inverse of the critic's value.
    """
    z = np.asarray(values, np.float64)
    return np.asarray(np.sign(z) * (np.sqrt(abs(z) + 1) - 1) + EPS * z)


def h_inverse(values: Any) -> Array:
    x = np.asarray(values, np.float64)  # in float32 the root's difference from 1 loses most digits
    root = (np.sqrt(1 + 4 * EPS * (abs(x) + 1 + EPS)) - 1) / (2 * EPS)
    return np.asarray(np.sign(x) * (root**2 - 1))


class RewardScale(nn.Module):
    """Divides rewards by the running deviation of their discounted sum."""

    sums: Tensor

    def __init__(self, envs: int, gamma: float) -> None:
        super().__init__()
        self.gamma, self.moments = gamma, RunningMoments()
        self.register_buffer("sums", torch.zeros(envs))

    def forward(self, rewards: Array, ended: Array) -> Array:
        sums, history = self.sums.numpy(), np.empty_like(rewards)
        for t in range(len(rewards)):
            history[t] = self.gamma * sums + rewards[t]
            sums[:] = history[t] * ~ended[t]
        self.moments.update(torch.from_numpy(history).flatten())
        deviation = float(self.moments.variance + 1e-8) ** 0.5
        return np.asarray((rewards / deviation).clip(-10, 10))
