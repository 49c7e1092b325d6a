"""SB3's algorithms learn from readings whose offset float32 would not resolve."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo

NOON = 1_700_000_000
QUICK = {
    "sb3-ppo": {"agent.n_steps": 32, "agent.learning_rate": 0.003},
    "sb3-dqn": {"agent.learning_rate": 0.003},
}


class Clock(gymnasium.Env):
    """Pays for saying whether the time is a second after noon or a second before."""

    action_space = spaces.Discrete(2)

    def __init__(self, dtype="float64"):
        self.dtype = dtype
        self.observation_space = spaces.Dict(time=spaces.Box(0, 2 * NOON, (1,), dtype))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_late = int(self.np_random.integers(2))
        return self.reading(), {}

    def step(self, action):
        return self.reading(), float(action == self.is_late), True, False, {}

    def reading(self):
        return {"time": np.array([NOON - 1 + 2 * self.is_late], self.dtype)}


@pytest.mark.parametrize(
    ("agent", "dtype", "normalize"),
    [("sb3-ppo", "float64", False), ("sb3-ppo", "int64", True), ("sb3-dqn", "int64", False)],
)
def test_the_weights_and_their_export_tell_two_seconds_apart(agent, dtype, normalize):
    settings = {**QUICK[agent], "env.dtype": dtype, "agent.normalize_observations": normalize}
    zoo.train(agent, Clock, steps=1500, settings=settings, out="run", progress=False)
    times = np.array([[NOON - 1], [NOON + 1]], dtype)
    assert zoo.load("run").predict({"time": times}, deterministic=True)[0].tolist() == [0, 1]
    zoo.export("run", "policy.pt2", env=Clock)
    assert torch.export.load("policy.pt2").module()(torch.tensor(times)).tolist() == [0, 1]
