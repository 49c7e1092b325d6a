"""Tiny envs whose right answers are known."""

import os
import random
import sys

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Clock(gymnasium.Env):
    """Shows the step count, pays 1 a step, and terminates after `length` steps, if ever."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=0, reward=1.0):
        self.length, self.reward = length, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.now += 1
        return np.float32([self.now]), self.reward, self.now == self.length, False, {}


class Noisy(Clock):
    """Draws on the global generators, prints, and has snapshots."""

    def step(self, action):
        print("chatter")
        observation, _, terminated, truncated, info = super().step(action)
        noise = np.random.rand() * random.random() * torch.rand(()).item()  # noqa: NPY002
        return observation, action * noise, terminated, truncated, info

    def snapshot(self):
        return {"now": self.now}

    def restore(self, snapshot):
        self.now = snapshot["now"]
        return np.float32([self.now])


class Emulated(Noisy):
    """Says that it cannot check its snapshots, and notes each one that it is given."""

    metadata = {"unchecked_snapshots": True}  # noqa: RUF012
    restored = []  # noqa: RUF012

    def restore(self, snapshot):
        self.restored.append(snapshot)
        return super().restore(snapshot)


class Fragile(Clock):
    """Raises or exits in its 50th step, and reports the threads that it may use."""

    metadata = {"episode_metrics": ["threads"]}  # noqa: RUF012
    breaks_at = 50

    def __init__(self, fault="none"):
        super().__init__(length=3)
        self.fault, self.steps = fault, 0

    def step(self, action):
        self.steps += 1
        if self.steps == self.breaks_at and self.fault == "raise":
            raise RuntimeError("it broke")
        if self.steps == self.breaks_at and self.fault == "exit":
            os._exit(7)
        threads = max(torch.get_num_threads(), int(os.environ.get("OPENBLAS_NUM_THREADS", 99)))
        return *super().step(action)[:4], {"threads": threads}


class DiesInWorker(Clock):
    """In a worker, it ends its process."""

    def reset(self, *, seed=None, options=None):
        self.doomed = sys.argv[0].endswith("child.py")
        return super().reset(seed=seed)

    def step(self, action):
        if self.doomed:
            os._exit(7)
        return super().step(action)


class Cue(gymnasium.Env):
    """One step: one of two observations comes up, and the action that goes with it pays 1."""

    def __init__(self, observation_space, observations, action_space, actions):
        self.observation_space, self.action_space = observation_space, action_space
        self.observations, self.actions = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return self.observations[self.cue], {}

    def step(self, action):
        assert self.action_space.contains(action), action
        right, wrong = (np.asarray(self.actions[i], float) for i in (self.cue, 1 - self.cue))
        if isinstance(self.action_space, spaces.Box):
            reward = 1 - np.mean(np.abs(action - right) / np.abs(right - wrong))
        else:
            reward = np.mean(action == right)
        return self.observations[self.cue], float(reward), True, False, {}


def _image(shape, bright):
    image = np.zeros(shape, np.uint8)
    half = image.size // 2
    if bright:
        image.flat[:half] = 255
    else:
        image.flat[half:] = 255
    return image


def _images(*shape):
    return spaces.Box(0, 255, shape, np.uint8), [_image(shape, bright) for bright in (0, 1)]


# For `Cue`: a space, and two values in it.
OBSERVATIONS = {
    "Box": (spaces.Box(-1, 1, (2,), np.float64), [np.array([1.0, 0]), np.array([0, 1.0])]),
    "scalar Box": (spaces.Box(-1, 1, ()), [np.array(-1, np.float32), np.array(1, np.float32)]),
    "Discrete": (spaces.Discrete(3, start=-1), [-1, 1]),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 3], start=[5, 0]), np.array([[5, 2], [6, 2]])),
    "MultiBinary": (spaces.MultiBinary([2, 2]), np.int8([[[0, 1], [1, 1]], [[0, 1], [1, 0]]])),
    "Tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)]), [(0, 0), (0, 1)]),
    "channels last": _images(36, 40, 3),
    "channels first": _images(3, 36, 40),
    "small image": _images(5, 6, 1),
    "Dict": (
        spaces.Dict(image=_images(36, 36, 1)[0], vector=spaces.Box(0, 1, (1,))),
        [{"image": p, "vector": np.float32([0.5])} for p in _images(36, 36, 1)[1]],
    ),
    "odd keys": (
        spaces.Dict({"a.b": spaces.Discrete(2), "keys": spaces.Discrete(2)}),
        [{"a.b": 0, "keys": 0}, {"a.b": 1, "keys": 0}],
    ),
    "nested": (
        spaces.Dict(a=spaces.Tuple([spaces.Dict(b=spaces.Discrete(2))])),
        [{"a": ({"b": 0},)}, {"a": ({"b": 1},)}],
    ),
}
ACTIONS = {
    "Discrete": (spaces.Discrete(2), [0, 1]),
    "Discrete from -3": (spaces.Discrete(3, start=-3), [-1, -3]),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 3], start=[1, -1]), [[1, 1], [2, -1]]),
    "MultiBinary": (spaces.MultiBinary(2), [[0, 1], [1, 0]]),
    "Box": (spaces.Box(-1, 1, (1,)), [[-0.5], [0.5]]),
    "lopsided Box": (
        spaces.Box(np.float32([100, -0.01]), np.float32([900, 0])),
        [[300, -0.002], [700, -0.008]],
    ),
}


def cue(observations="Box", actions="Discrete"):
    """Return a factory of `Cue` envs."""
    return lambda: Cue(*OBSERVATIONS[observations], *ACTIONS[actions])


class Bidding(ParallelEnv):
    """Three rounds, in each of which a bid pays its closeness to a number that both see."""

    metadata = {}  # noqa: RUF012

    def __init__(self, reports=False, rounds=3):
        self.possible_agents, self.reports, self.rounds = ["north", "south"], reports, rounds
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    action_space = observation_space

    def _deal(self):
        self.number = self.rng.uniform(-0.8, 0.8, 1).astype(np.float32)
        return dict.fromkeys(self.possible_agents, self.number)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.round = self.possible_agents, 0
        return self._deal(), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards = {agent: -abs(bid - self.number).item() for agent, bid in actions.items()}
        self.round += 1
        over = dict.fromkeys(actions, self.round == self.rounds)
        infos = {"north": {}, "south": {"win": True} if self.reports else {}}
        return self._deal(), rewards, over, dict.fromkeys(actions, False), infos
