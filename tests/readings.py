"""An env whose one telling number lies near an offset, in many layouts, and runs on it."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces

import zoo

STEPS = dict.fromkeys(["a2c", "ppo", "sil", "lider", "gail"], 8192)
STEPS |= dict.fromkeys(["ddpg", "td3", "sac", "dqn"], 5000)
STEPS |= dict.fromkeys(["bc", "bcq", "cql", "td3bc"], 200)
# GAIL's preset is for 400k steps, and would update its critic only four times here.
QUICK_CRITIC = {"agent.n_steps": 8, "agent.critic_rate": 0.01, "agent.gradient_penalty": 0.1}


class Reading(gymnasium.Env):
    """Pays 1 for telling whether a reading is `swing` above or below `offset`. Chance gets 0.5."""

    def __init__(self, offset=0, swing=1, dtype="float64", layout="vector", continuous=False):
        self.offset, self.swing, self.dtype, self.layout = offset, swing, np.dtype(dtype), layout
        bound = np.iinfo(dtype).max if self.dtype.kind == "i" else np.inf
        box = partial(spaces.Box, -bound, bound, dtype=self.dtype.type)
        self.observation_space = {
            "vector": box((3,)),
            "table": box((4, 5)),
            "dict": spaces.Dict(kind=spaces.Discrete(2), reading=box(()), others=box((2,))),
        }[layout]
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def observation(self, side):
        values = np.zeros(20 if self.layout == "table" else 3, self.dtype)
        values[0], values[1] = self.noise, self.offset + side * self.swing
        if self.layout == "dict":
            return {"kind": 0, "reading": np.array(values[1]), "others": values[[0, 2]]}
        return values.reshape(self.observation_space.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.noise = self.np_random.choice([-1, 1], 2).tolist()
        return self.observation(self.side), {}

    def step(self, action):
        is_right = (np.sum(action) > 0) == (self.side > 0)
        return self.observation(self.side), float(is_right), True, False, {}

    def snapshot(self):
        return {"side": self.side, "noise": self.noise, "rng": self.np_random.bit_generator.state}

    def restore(self, snapshot):
        self.side, self.noise = snapshot["side"], snapshot["noise"]
        self.np_random.bit_generator.state = snapshot["rng"]
        return self.observation(self.side)


class Expert(zoo.Policy):
    """Tells the side of a `Reading` with the layout "vector"."""

    def __init__(self, env):
        super().__init__(env.observation_space, env.action_space)
        self.offset = env.offset

    def act(self, observations, deterministic):
        above = observations[:, 1] > self.offset
        if isinstance(self.action_space, spaces.Discrete):
            return above.astype(int)
        return np.float32(np.where(above, 0.5, -0.5))[:, None]


def train(agent, env, settings=None, **arguments):
    """Train on a `Reading` with the settings `env`, and with an expert's data where needed."""
    kind = zoo.lookup("agent", agent)
    env = env | {"continuous": agent in ("ddpg", "td3", "sac", "td3bc")}
    of_env = {f"env.{name}": value for name, value in env.items()}
    if kind.needs_data:
        expert = Expert(Reading(**env))
        arguments["data"] = zoo.rollouts(Reading, expert, episodes=300, settings=of_env)
    arguments.setdefault("steps", STEPS[agent])
    settings = {"run.evaluations": 1, "run.eval_episodes": 20, **of_env, **(settings or {})}
    if agent == "gail":
        settings |= QUICK_CRITIC
    return zoo.train(agent, Reading, settings=settings, progress=False, **arguments)


def score(agent, env, settings=None, **arguments):
    return train(agent, env, settings, **arguments)["score"]["metrics"]["return"]["mean"]
