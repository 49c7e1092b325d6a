"""Games whose players differ, or compete."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Hunt(ParallelEnv):
    """In each of four steps, a player gets 1 for naming the digit that it sees.

    The two hunters see one of 3, and lose 1 when the prey is right. The prey sees one of 5. With
    `shared`, all get the mean of those points.
    """

    metadata: ClassVar = {"name": "hunt", "render_modes": ["rgb_array"]}
    possible_agents: ClassVar = ["hunter_0", "hunter_1", "prey_0"]

    def __init__(self, shared=False):
        self.shared, self.rng = shared, np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Discrete(5 if agent == "prey_0" else 3)

    action_space = observation_space

    def deal(self):
        self.digits = {a: self.rng.integers(self.action_space(a).n) for a in self.possible_agents}
        return dict(self.digits)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.steps = self.possible_agents[:], 0
        return self.deal(), {}

    def step(self, actions):
        points = {name: float(action == self.digits[name]) for name, action in actions.items()}
        rewards = {k: v - points["prey_0"] if k != "prey_0" else v for k, v in points.items()}
        if self.shared:
            rewards = dict.fromkeys(points, np.mean([*points.values()]))
        self.steps += 1
        self.agents = self.agents if self.steps < 4 else []
        return self.deal(), rewards, dict.fromkeys(points, not self.agents), {}, {}

    def render(self):
        return np.zeros((32, 32, 3), np.uint8)


class Bids(Hunt):
    """Four players bid a digit, and each gets its own less the mean of all."""

    possible_agents: ClassVar = [f"bidder_{index}" for index in range(4)]

    def step(self, actions):
        self.agents, middle = [], np.mean([*actions.values()])
        rewards = {name: action - middle for name, action in actions.items()}
        return self.deal(), rewards, dict.fromkeys(actions, True), {}, {}
