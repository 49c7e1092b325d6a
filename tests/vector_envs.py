"""Vector envs such as users bring."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorEnv


class Digits(gymnasium.Env):
    """Name the bit that is shown for 1. An episode shows its length, of 2 to 4, and its step."""

    observation_space, action_space = spaces.Box(0, 4, (3,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.steps = self.np_random.integers(2, 5), 0
        return self.deal(), {}

    def deal(self):
        self.bit = self.np_random.integers(2)
        return np.float32([self.bit, self.length, self.steps])

    def step(self, action):
        reward, self.steps = float(action == self.bit), self.steps + 1
        is_over = self.steps == self.length
        info = {"is_success": self.length == 4}
        return self.deal(), reward, is_over and self.length != 3, is_over and self.length == 3, info


def digits(num_envs, mode="NextStep"):
    return SyncVectorEnv([Digits] * num_envs, autoreset_mode=mode)


class Counters(VectorEnv):
    """Env i pays 1 in each of its i + 3 steps. It declares no mode, and only resets all at once."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    single_observation_space, single_action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, tensors=False, at_once=False):
        self.num_envs, self.tensors, self.at_once = num_envs, tensors, at_once
        self.lengths = np.arange(num_envs) + 3

    def out(self, *arrays):
        return [torch.tensor(each) if self.tensors else each for each in arrays]

    def reset(self, *, seed=None, options=None):
        self.steps = np.zeros(self.num_envs)
        return *self.out(self.steps[:, None]), {}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor if self.tensors else np.ndarray)
        resets = self.steps == self.lengths
        self.steps = np.where(resets, 0, self.steps + 1)
        ended = self.steps == self.lengths
        self.steps[ended & self.at_once] = 0
        return *self.out(self.steps[:, None], 1.0 - resets, ended, np.zeros_like(ended)), {}

    def render(self):
        return [np.zeros((32, 32, 3), np.uint8)] * self.num_envs


def no_size():
    return digits(2)


def normalized(num_envs):
    return gymnasium.wrappers.vector.NormalizeObservation(digits(num_envs))


def in_processes(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs, vectorization_mode="async")
