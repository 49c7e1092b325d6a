import math

import pytest
import torch

import zoo
from zoo_soccer.network import Bearings
from zoo_soccer.physics import REACH


def test_bearings_are_relative_to_the_players_position_and_heading():
    """It stands at (1, 0) and faces up the y axis, with the ball ahead and its opponent left."""
    observation = torch.zeros(1, 18)
    observation[0, [0, 2, 6, 12, 13, 16]] = torch.tensor([1, math.pi / 2, -1, 1, 2, 5])
    added = Bearings()(observation)[0, 18:].tolist()
    near, far = (1 / math.hypot(distance, REACH) for distance in (2, 3))
    assert added[6:9] == pytest.approx([4 * near, 0, 0], abs=1e-6)  # ahead
    assert added[9:12] == pytest.approx([0, 4 * near, -6 * far], abs=1e-6)  # left
    assert added[12:] == pytest.approx([near, near, far, 0, 1, 1, 0, 2, 0], abs=1e-6)


def test_a_critics_action_passes_through_with_its_gradient():
    action = torch.tensor([[0.5, -1]], requires_grad=True)
    passed = Bearings()(torch.cat([torch.ones(1, 18), action], 1))[:, -2:]
    passed.square().sum().backward()
    assert (passed.tolist(), action.grad.tolist()) == ([[0.5, -1]], [[1, -2]])


def test_another_env_is_refused():
    with pytest.raises(zoo.ZooError, match="needs soccer's observations"):
        zoo.train("ddpg", "Pendulum-v1", settings={"agent.network": "soccer"})


@pytest.mark.parametrize(("opponent", "floor"), [("weak", 0.9), ("strong", 0.75)])
def test_the_shipped_weights_beat_the_scripted_players(opponent, floor):
    assert zoo.evaluate("soccer", opponent=opponent, episodes=200)["metrics"]["win"]["mean"] > floor


@pytest.mark.slow
def test_ppo_learns_soccer_by_self_play():
    """Random play loses nine games in ten to `strong`."""
    kwargs = {"settings": {"run.evaluations": 0, "agent.schedule": "constant"}, "progress": False}
    run = zoo.train("ppo", "soccer", steps="700k", **kwargs)["run"]
    assert zoo.evaluate("soccer", run, episodes=200)["metrics"]["win"]["mean"] > 0.4


def test_the_bearings_of_a_frame_stack_are_the_newest_frames():
    frames = torch.arange(36.0)[None] / 10
    assert torch.equal(Bearings(2)(frames)[:, 18:], Bearings()(frames[:, 18:]))
