"""The off-policy agents learn alike in any units of rewards, observations and actions."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo
from runs import mean, quick, resumes_exactly
from zoo.nn import Inputs, ReturnScale


class InUnits(gymnasium.Wrapper):
    def __init__(self, task="Pendulum-v1", rewards=1.0, observations=1.0, actions=1.0):
        super().__init__(gymnasium.make(task))
        self.rewards, self.observations, self.actions = rewards, observations, actions
        self.observation_space = spaces.Box(-np.inf, np.inf, self.env.observation_space.shape)
        if isinstance(inner := self.env.action_space, spaces.Box):
            self.action_space = spaces.Box(actions * inner.low, actions * inner.high)

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed)
        return self.observations * observation, info

    def step(self, action):
        action = action / self.actions if self.actions != 1 else action
        observation, reward, *rest = self.env.step(action)
        return self.observations * observation, self.rewards * float(reward), *rest


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_rewards_are_divided_by_the_deviation_of_the_returns(unit):
    scale = ReturnScale()
    scale.update(unit * np.array([1.0, 3.0]))
    scale.update(unit * np.array([5.0, 7.0]))
    assert scale(torch.tensor(unit * 10.0)).item() == pytest.approx(10 / 5**0.5)


def test_no_return_so_far_exceeds_five_and_no_rewards_leave_the_scale_at_1():
    scale = ReturnScale()
    scale.update(np.full(999, 1e-60))
    assert scale(torch.tensor(2.0)).item() == 2
    scale.update(np.array([-100.0]))
    assert scale(torch.tensor(-100.0)).item() == -5


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_an_entry_that_seldom_changes_stays_within_the_limit(unit):
    """The columns are even, rare and constant."""
    inputs = Inputs(spaces.Box(-np.inf, np.inf, (3,)), True, epsilon=1e-30, limit=3)
    rows = unit * torch.tensor([[-1, 0, 0.7], [1, 0, 0.7]] * 49 + [[-1, 0, 0.7], [1, 100, 0.7]])
    ready = inputs.observe({"vector": rows})["vector"]
    assert ready[-2:, :2].flatten().tolist() == pytest.approx([-1, -3 / 99, 1, 3], rel=1e-4)
    assert ready[:, 2].abs().max() < 0.2


@pytest.mark.parametrize(
    ("agent", "task"),
    [
        ("sac", "Pendulum-v1"),
        ("td3", "Pendulum-v1"),
        ("dqn", "CartPole-v1"),
        ("ddpg", "CartPole-v1"),
    ],
)
def test_a_change_of_units_changes_no_weight(agent, task):
    """Powers of 2, near 1e-3 and 1e4, leave the rounding as it is."""

    def networks(unit):
        units = "rewards", "observations", *(["actions"] if task == "Pendulum-v1" else [])
        settings = {f"env.{name}": unit for name in units} | {"env.task": task}
        settings |= {"agent.learning_starts": 200, "run.evaluations": 0}
        return zoo.load(quick(agent, InUnits, 600, settings=settings)["run"]).networks.state_dict()

    plain = networks(1)
    for unit in 2**-10, 2**13:
        torch.testing.assert_close(networks(unit), plain, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "unit"), [("sac", 1e-3), ("sac", 1e4), ("td3", 100)])
def test_pendulum_is_learned_at_any_price(agent, unit):
    """Random play scores about -1,200."""
    settings = {"env.rewards": unit, "env.observations": unit, "run.evaluations": 1}
    run = zoo.train(agent, InUnits, steps="20k", settings=settings, progress=False)
    assert mean(run["score"]) / unit > -250


def test_the_scales_resume_exactly(stop_at):
    assert resumes_exactly(stop_at, "sac", InUnits, 800, {"agent.learning_starts": 100})


def test_training_on_from_weights_keeps_the_critics_unit():
    first = quick("td3", "Pendulum-v1", 2000, settings={"agent.learning_starts": 10**6})["run"]
    second = quick("td3", "Pendulum-v1", 8, weights=f"{first}/last.safetensors")["run"]
    before, after = (zoo.load(f"{run}/last.safetensors").return_scale for run in (first, second))
    assert after.scale.item() == pytest.approx(before.scale.item(), rel=0.05)
