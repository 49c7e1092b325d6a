"""Envs whose actions are Dicts or Tuples."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Orders(gymnasium.Env):
    """In each of four steps, name the product that is short, and order the amount that is shown.

    Each pays up to 1. `masks` says how the env rules out one of the wrong products.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"]}

    def __init__(self, masks="", as_tuple=False, has_extras=True, render_mode=None):
        amount, product = spaces.Box(0, 100, (1,)), spaces.Discrete(3, start=1)
        extras = spaces.Dict(gifts=spaces.MultiBinary(2), lanes=spaces.MultiDiscrete([2, 3]))
        parts = {"amount": amount, "extras": extras, "product": product}
        if not has_extras:  # which change nothing
            del parts["extras"]
        self.action_space = spaces.Tuple(parts.values()) if as_tuple else spaces.Dict(parts)
        self.observation_space = spaces.Box(-1, 1, (4,))
        if masks == "observation":
            mask_space = spaces.Dict(product=spaces.MultiBinary(3))
            self.observation_space = spaces.Dict(x=self.observation_space, action_mask=mask_space)
        if masks == "method":
            self.action_masks = self.nested_mask
        self.masks, self.as_tuple, self.render_mode = masks, as_tuple, render_mode

    def nested_mask(self):
        return (None, None, self.legal) if self.as_tuple else {"product": self.legal}

    def deal(self):
        self.short, self.wanted = self.np_random.integers(3), self.np_random.uniform(20, 80)
        self.legal = np.int8(np.arange(3) != (self.short + self.np_random.integers(1, 3)) % 3)
        seen = np.float32([*np.eye(3)[self.short], self.wanted / 50 - 1])
        if self.masks == "observation":
            return {"x": seen, "action_mask": self.nested_mask()}, {}
        mask = {"flat": np.r_[np.ones(9, np.int8), self.legal], "info": self.nested_mask()}
        return seen, {"action_mask": mask[self.masks]} if self.masks in mask else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.deal()

    def step(self, action):
        assert action in self.action_space, action
        amount, *_, product = action if self.as_tuple else map(action.get, self.action_space)
        assert not self.masks or self.legal[product - 1], "an illegal product"
        reward = float(product - 1 == self.short) + 1 - abs(float(amount[0]) - self.wanted) / 50
        self.steps += 1
        observation, info = self.deal()
        return observation, reward, self.steps == 4, False, info

    def render(self):
        return np.zeros((32, 32, 3), np.uint8)


class Aim(gymnasium.Env):
    """One step, which costs the distance of each Box from its target, as a share of its range."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Dict(
        angle=spaces.Box(-90, 90, (), np.float64), push=spaces.Tuple([spaces.Box(0, 2, (2, 1))])
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-0.8, 0.8)
        return np.float32([self.target]), {}

    def step(self, action):
        assert action["push"] in self.action_space["push"], action
        errors = action["angle"] / 90 - self.target, *(action["push"][0][:, 0] - 1 + self.target)
        return np.float32([0]), -float(np.abs(errors).mean()), True, False, {}


class Duel(ParallelEnv):
    """Two players fill `Orders`, and each gets its lead over the other."""

    metadata: ClassVar = {"name": "duel"}
    possible_agents: ClassVar = ["left", "right"]

    def __init__(self):
        self.shops = {name: Orders("info") for name in self.possible_agents}

    def observation_space(self, agent):
        return self.shops[agent].observation_space

    def action_space(self, agent):
        return self.shops[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        results = [self.shops[name].reset(seed=seed) for name in self.agents]
        return [dict(zip(self.agents, each, strict=True)) for each in zip(*results, strict=True)]

    def step(self, actions):
        names = self.agents
        seen, (a, b), *rest = zip(*(self.shops[k].step(actions[k]) for k in names), strict=True)
        self.agents = [] if rest[0][0] else names
        return [dict(zip(names, each, strict=True)) for each in (seen, (a - b, b - a), *rest)]


def batch_of_orders(num_envs, masks=""):
    return gymnasium.vector.SyncVectorEnv([lambda: Orders(masks)] * num_envs)
