"""Envs with the goal interface of Gymnasium-Robotics."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Bits(gymnasium.Env):
    """Flip bits until they match the goal's (Andrychowicz et al., 2017)."""

    def __init__(self, bits=12, ends=True, prize=0.0, cost=0.0):
        self.bits, self.ends, self.prize, self.cost = bits, ends, prize, cost
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Discrete(bits)

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0 + self.prize

    def shown(self):
        state = self.state.copy()
        return {"observation": state, "achieved_goal": state, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self.shown(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        is_there = bool((self.state == self.goal).all())
        reward = is_there - 1.0 + self.prize - self.cost
        ended = is_there and self.ends, self.steps == self.bits
        return self.shown(), reward, *ended, {"is_success": is_there}


class Point(gymnasium.Env):
    """Move to within 0.05 of a goal, far from the origin. It pays for one goal at a time."""

    def __init__(self, origin=1e6):
        self.origin = origin
        place = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.observation_space = spaces.Dict(achieved_goal=place, desired_goal=place)
        self.action_space = spaces.Box(-1, 1, (2,))

    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(achieved - desired) > 0.05)

    def shown(self):
        return {"achieved_goal": self.place, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.origin + self.np_random.uniform(-1, 1, (2, 2))
        self.steps = 0
        return self.shown(), {}

    def step(self, action):
        self.place, self.steps = self.place + 0.15 * action.astype(float), self.steps + 1
        reward = self.compute_reward(self.place, self.goal, {})
        return self.shown(), reward, False, self.steps == 25, {"is_success": reward == 0}


class Counting(gymnasium.Env):
    """Reaches 100 e + t in step t of its episode e, which lasts for 3 to 6 steps."""

    observation_space = spaces.Dict(
        achieved_goal=spaces.Box(-1, 1e6, (1,)), desired_goal=spaces.Box(-1, 1e6, (1,))
    )
    action_space = spaces.Discrete(2)

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired)[..., 0]

    def shown(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([-1])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        episode = int(self.np_random.integers(5000))
        self.place, self.last = 100 * episode, 100 * episode + 3 + episode % 4
        return self.shown(), {}

    def step(self, action):
        self.place += 1
        return self.shown(), -1.0, False, self.place == self.last, {}


class Untouched(Counting):
    """In four episodes of five, what it has reached stays as it began."""

    def shown(self):
        start = self.place // 100 * 100
        return super().shown() | {
            "achieved_goal": np.float32([start if start % 500 else self.place])
        }


class NeedsInfo(Bits):
    def compute_reward(self, achieved, desired, info):
        return info["distance"]


class Lights(Bits):
    """Its goals are pictures."""

    def __init__(self):
        super().__init__(bits=3)
        picture = spaces.Box(0, 255, (36, 36, 3), np.uint8)
        self.observation_space = spaces.Dict(achieved_goal=picture, desired_goal=picture)

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all((-1, -2, -3)) - 1.0

    def shown(self):
        pictures = (
            np.full((36, 36, 3), 255 * bits.astype(np.uint8)) for bits in (self.state, self.goal)
        )
        return dict(zip(self.observation_space, pictures, strict=True))


def many_bits(num_envs):
    return gymnasium.vector.SyncVectorEnv([lambda: Bits(4)] * num_envs)


class Unfinished(Bits):
    def compute_reward(self, achieved, desired, info):
        raise NotImplementedError


class Richer(Bits):
    """Its steps pay 100 times what `compute_reward` says."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 100 * reward, *rest


class Falls(Counting):
    """One step in 200 costs 100 more, whatever the goal."""

    taken = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.taken += 1
        return observation, reward - 100 * (self.taken % 200 == 0), *rest


class Manhattan(Point):
    def compute_reward(self, achieved, desired, info):
        return -(abs(achieved[0] - desired[0]) + abs(achieved[1] - desired[1]))
