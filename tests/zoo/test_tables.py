"""Which observations are convolved, and how each kind is normalised."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import habits
import zoo
from zoo.nn import Inputs
from zoo.spaces import family

BRIEF = {"run.envs": 2, "agent.n_steps": 4, "run.evaluations": 0}


def shapes(run):
    return zoo.load(run).network.inputs.shapes


@pytest.mark.parametrize(
    ("space", "parts"),
    [
        (spaces.Box(-np.inf, np.inf, (5, 5)), {"vector": (25,)}),
        (spaces.Box(0, 5000, (60, 40), np.int64), {"vector": (2400,)}),
        (spaces.Box(-1, 1, (8, 4)), {"vector": (32,)}),
        (spaces.Box(0, 1, (2, 8, 4)), {"vector": (64,)}),
        (spaces.Box(-1, 1, (20, 9)), {"vector": (180,)}),
        (spaces.Box(-1, 1, (9, 9)), {"grid0": (1, 9, 9)}),
        (spaces.Box(0, 1, (20, 10)), {"grid0": (1, 20, 10)}),
        (spaces.Box(-1, 1, (24, 32, 3)), {"grid0": (3, 24, 32)}),
        (spaces.Box(0, 12, (8, 8), np.int64), {"grid0": (1, 8, 8)}),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), {"grid0": (3, 7, 7)}),
        (spaces.Box(0, 255, (40, 40)), {"grid0": (1, 40, 40)}),
    ],
)
def test_tables_are_flattened_and_boards_and_images_are_convolved(space, parts):
    assert Inputs(space).shapes == parts


def test_a_large_table_gets_no_preset_for_images():
    assert family(spaces.Box(-np.inf, np.inf, (60, 40)), spaces.Discrete(2)) == "discrete"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("high", "network"), [(1000, "auto"), (1, "auto"), (1, "cnn")], ids=["raw", "scaled", "board"]
)
def test_ppo_learns_from_small_differences(high, network):
    env, settings = partial(habits.Quotes, high=high), {"agent.network": network}
    result = zoo.train("ppo", env, steps="16k", settings=settings, progress=False)
    assert result["best"]["metrics"]["return"] == 4


def test_a_grid_is_standardised_channel_by_channel():
    inputs = Inputs(spaces.Box(0, 1, (2, 8, 8)), normalize=True)
    grids = np.float32([[0.2, 0.0], [0.4, 1.0]])[..., None, None] * np.ones((8, 8), np.float32)
    inputs.update(parts := inputs.tensors(grids))
    expected = torch.tensor([[-1.0, -1], [1, 1]])[..., None, None].expand(2, 2, 8, 8)
    torch.testing.assert_close(inputs(parts)["grid0"], expected, atol=1e-4, rtol=0)


def test_an_image_of_unscaled_floats_is_normalised_by_default():
    env = partial(habits.Quotes, shape=(40, 40, 3), high=255)
    assert zoo.train("ppo", env, dry_run=True)["agent"]["normalize_observations"]


@pytest.mark.slow
def test_a_named_network_gets_a_table_in_its_own_shape_and_keeps_it():
    settings = BRIEF | {"agent.network": "cnn"}
    zoo.train("a2c", habits.Quotes, steps=8, out="run", settings=settings)
    zoo.resume("run", steps=16, env=habits.Quotes)
    zoo.train("a2c", habits.Quotes, steps=8, out="next", weights="run", settings=BRIEF)
    assert shapes("run") == shapes("next") == {"grid0": (1, 6, 4)}


def test_sil_takes_a_stack_of_tables():
    settings = BRIEF | {"env.frame_stack": 2, "agent.sil_batch_size": 4}
    run = zoo.train("sil", habits.Quotes, steps=64, settings=settings)["run"]
    assert shapes(run) == {"vector": (48,)}


@pytest.mark.parametrize(("agent", "env"), [("a2c", "snake"), ("ddpg", "soccer")])
def test_normalising_is_refused_for_a_network_that_needs_raw_observations(agent, env):
    with pytest.raises(zoo.ZooError, match=f"The network '{env}' scales its inputs itself"):
        zoo.train(agent, env, settings={"agent.normalize_observations": True}, dry_run=True)


def test_a_default_that_would_normalise_for_such_a_network_is_turned_off():
    data, settings = zoo.rollouts("snake", "greedy", episodes=1), {"agent.network": "snake"}
    planned = zoo.train("bc", "snake", data=data, settings=settings, dry_run=True)
    assert planned["agent"]["normalize_observations"] is False


@pytest.mark.slow
@pytest.mark.parametrize("name", ["table", "board"])
def test_a_network_of_format_1_keeps_its_convolutions_and_its_raw_inputs(name):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/grids-1" / name, "old")
    expected = json.loads(Path("old/expected.json").read_text())
    observation = np.float32(expected["observation"])[None]
    frozen = BRIEF | {"agent.learning_rate": 1e-12}
    zoo.train("a2c", "habits:Quotes", steps=8, out="next", weights="old", settings=frozen)
    for run in ("old", "next"):
        probabilities = zoo.load(run).probabilities(observation)[0]
        np.testing.assert_allclose(probabilities, expected["output"], atol=1e-5)
    for steps in (128, 192):
        assert zoo.resume("old", steps=steps, env="habits:Quotes")["steps"] == steps
    assert shapes("old") == {"grid0": (1, 6, 4)}
