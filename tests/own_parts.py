"""Networks, a buffer, a pool, a head and a backend, as a user writes them in one file."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

import zoo
from zoo_buffers.replay import ReplayBuffer


class Residual(nn.Module):
    def __init__(self, shape, hidden, activation):
        super().__init__()
        width = hidden[0]
        self.entry = nn.Linear(shape[0], width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())

    def forward(self, rows):
        rows = self.entry(rows)
        return rows + self.block(rows)


def shallow(shape, hidden, activation):
    return nn.Sequential(nn.Linear(shape[0], 5), activation())


def not_flat(shape, hidden, activation):
    return nn.Unflatten(1, (2, 2))


class Market(gymnasium.Env):
    """Pays 1 for telling whether the last of six prices rose, or in mode 1 whether it fell."""

    observation_space = spaces.Dict(
        account=spaces.Dict(mode=spaces.Discrete(2)),
        chart=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        prices=spaces.Box(-9, 9, (6, 4)),
    )

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        prices, mode = self.np_random.normal(size=(6, 4)), self.np_random.integers(2)
        prices[-1, 0] = self.np_random.choice([-2, 2])
        self.right = (prices[-1, 0] > 0) != mode
        self.shown = {"account": {"mode": mode}, "chart": np.zeros((8, 8, 3)), "prices": prices}
        return self.shown, {}

    def step(self, action):
        return self.shown, float((np.ravel(action)[0] > 0) == self.right), True, False, {}


class LastPrice(nn.Module):
    takes_parts = True

    def __init__(self, shapes, hidden, activation):
        super().__init__()
        assert shapes == {"account.mode": (2,), "chart": (3, 8, 8), "prices": (6, 4)}
        self.layers = nn.Sequential(nn.Linear(3, 32), activation())

    def forward(self, parts):
        return self.layers(torch.cat([parts["prices"][:, -1, :1], parts["account.mode"]], 1))


class AsItIs(nn.Flatten):
    takes_parts = True

    def __init__(self, shape, hidden, activation):
        super().__init__()
        self.shape = shape


class Newest(ReplayBuffer):
    def draw(self, size):
        return np.arange(len(self) - size, len(self))


class Nth(zoo.Pool):
    class Settings(zoo.Settings):
        index: int = 0

    def pick(self):
        return self.settings.index


class Fixed(zoo.Head):
    parameter = "the action"

    def draw(self, observations):
        return np.full(len(observations), int(self.value))

    def log_probabilities(self, observations, actions):
        return np.where(actions == self.value, 0, -np.inf)


class Idle(zoo.Backend):
    def objection(self, agent):
        return None

    def attach(self, agent):
        pass
