"""Resuming an env that has no snapshots, by playing its open episodes again."""

import random
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import zoo
from runs import quick, resumes_exactly
from zoo.envs.sources import journal
from zoo.storage import archive

pytestmark = pytest.mark.slow
SMALL = {"agent.n_steps": 5, "agent.hidden": [8], "run.eval_envs": 4}


class Wind:
    def __init__(self):
        self.rng = random.Random(0)


class Drift(gymnasium.Env):
    """A walk with noise, which changes the action that it is given."""

    observation_space, action_space = spaces.Box(-99, 99, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, source="np_random", length=13):
        self.source, self.length, self.wind = source, length, Wind()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng = np.random.default_rng(seed) if self.source == "new generator" else self.np_random
        draw = np.random.random if self.source == "global" else self.rng.random
        self.place, self.steps, self.wear = draw(), 0, [0.0]
        if self.source == "counter":
            self.episodes = getattr(self, "episodes", np.int64(0)) + 1
        return self.shown(), {}

    def shown(self):
        return np.float32([self.place, self.steps / self.length])

    def step(self, action):
        action *= 0.5
        noise = self.wind.rng.random() if self.source == "held" else self.rng.random()
        if self.source == "clock":
            noise = time.perf_counter_ns() % 1000 / 1000
        self.place, self.steps = self.place + float(action[0]) + noise - 0.5, self.steps + 1
        self.wear[0] += np.random.random() if self.source == "hidden" else 0  # noqa: NPY002
        reward = -abs(self.place) - self.wear[0]
        return self.shown(), reward, abs(self.place) > 2, self.steps == self.length, {}


@pytest.mark.parametrize("source", ["np_random", "new generator", "global", "held"])
@pytest.mark.parametrize("workers", [False, True])
def test_a_plain_class_resumes_exactly(stop_at, caplog, source, workers):
    settings = SMALL | {"env.source": source, "run.workers": workers}
    assert resumes_exactly(stop_at, "ppo", Drift, 2600, settings)
    assert "differ" not in caplog.text


@pytest.mark.parametrize(
    ("agent", "more"),
    [
        ("sac", {"agent.n_steps": 3, "agent.learning_starts": 50, "agent.batch_size": 8}),
        ("sil", {"env.frame_stack": 3, "env.time_limit": 9}),
        ("ppo", {"agent.recurrent": "lstm", "env.wrappers": "tasks:Bonus"}),
    ],
)
def test_agents_keep_what_they_hold_of_open_episodes(stop_at, agent, more):
    assert resumes_exactly(stop_at, agent, Drift, 440, SMALL | more, imports="tasks")


@pytest.mark.parametrize("workers", [False, True])
@pytest.mark.parametrize(
    ("env", "more"),
    [
        ("Hopper-v5", {}),
        ("minigrid:MiniGrid-DoorKey-5x5-v0", {"env.wrappers": "minigrid.wrappers:ImgObsWrapper"}),
        ("mpe2.simple_spread_v4:parallel_env", {}),
        ("pettingzoo.classic.tictactoe_v3:env", {}),
    ],
)
def test_published_envs_resume_exactly(stop_at, env, more, workers):
    settings = SMALL | more | {"run.workers": workers, "run.evaluations": 0}
    assert resumes_exactly(stop_at, "ppo", env, 440, settings)


def resumed(caplog, **settings):
    settings = SMALL | {f"env.{key}": value for key, value in settings.items()}
    run = quick("a2c", Drift, 340, settings=settings | {"run.envs": 1, "run.evaluations": 0})["run"]
    caplog.clear()
    assert zoo.resume(run, env=Drift, steps=350, progress=False)["steps"] == 350
    return caplog.text


def test_an_episode_that_does_not_repeat_restarts_and_says_so(caplog):
    assert "restart, as an episode does not repeat" in resumed(caplog, source="clock")


def test_an_episode_that_is_too_long_restarts_and_says_so(caplog, monkeypatch):
    monkeypatch.setattr(journal, "LONGEST", 3)
    monkeypatch.setattr(Drift, "step", lambda env, action: (env.shown(), 0.0, False, False, {}))
    assert "restart, as an episode is too long" in resumed(caplog)


def test_a_counter_that_replaying_does_not_bring_back_is_named(caplog):
    assert "Drift.episodes is now" in resumed(caplog, source="counter", length=3)


def test_hidden_state_that_replaying_does_not_bring_back_shows_in_the_reward(caplog):
    assert "the last reward is now" in resumed(caplog, source="hidden")


def test_a_forged_action_never_reaches_the_env(caplog):
    run = quick("a2c", "FrozenLake-v1", 40, settings=SMALL)["run"]
    state = archive.read(path := Path(run, "checkpoint.safetensors"), "checkpoint")
    state["env"]["replays"][0]["actions"][:] = 99
    archive.write(path, "checkpoint", state)
    zoo.resume(run, steps=60, progress=False)
    assert "a saved action is" in caplog.text
