"""Envs with attributes and methods for a callback to reach."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Shop(gymnasium.Env):
    """Pays `price` for each of five steps, whatever the action. What it shows depends on both."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = spaces.Box(-1e3, 1e3, (2,)), spaces.Discrete(2)

    def __init__(self, price: float = 1.0, data: str = "train.csv"):
        self.price, self.data, self.till, self.day = price, data, 0.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.till, self.day = self.np_random.random(), 0
        return np.float32([self.till, 0]), {}

    def step(self, action):
        self.till, self.day = self.till + self.price * action, self.day + 1
        return np.float32([self.till, self.day]), self.price, False, self.day == 5, {}

    def raise_price(self, by, *, times=1):
        self.price += by * times
        return self.price

    def render(self):
        return np.full((32, 32, 3), 40 * self.day, np.uint8)


class SavedShop(Shop):
    def snapshot(self):
        return {"till": self.till, "day": self.day, "rng": self.np_random.bit_generator.state}

    def restore(self, snapshot):
        self.till, self.day = snapshot["till"], snapshot["day"]
        self.np_random.bit_generator.state = snapshot["rng"]
        return np.float32([self.till, self.day])


class WideShop(Shop):
    action_space = spaces.Discrete(3)


def shops(num_envs):
    return gymnasium.vector.SyncVectorEnv([Shop] * num_envs)


def halving(progress):
    return 1e-3 * 0.5**progress
