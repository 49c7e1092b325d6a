"""Tiny envs whose right answers are known."""

import gymnasium
import numpy as np
from gymnasium import spaces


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
    """Draws on numpy's global generator, prints, and has snapshots."""

    def step(self, action):
        print("chatter")
        observation, _, terminated, truncated, info = super().step(action)
        return observation, action * np.random.rand(), terminated, truncated, info  # noqa: NPY002

    def snapshot(self):
        return {"now": self.now}

    def restore(self, snapshot):
        self.now = snapshot["now"]
        return np.float32([self.now])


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
