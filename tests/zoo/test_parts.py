"""The parts that plugins build agents and envs from."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo
from zoo.nn import Bounds, Inputs, Layers, Network, NormalizedReLU, Target


def test_bounds_scale_finite_axes_and_leave_the_others():
    low, high = np.float32([[0, -np.inf], [3, -3e38]]), np.float32([[4, 1], [3, 3e38]])
    bounds = Bounds(spaces.Box(low, high))
    actions = bounds.for_env(np.array([[0.5, 7, 1, 7]]))
    assert actions.tolist() == [[[3, 1], [3, 7]]]
    assert bounds.from_env(actions).tolist() == [[0.5, 1, 0, 7]]
    assert "finite bounds" in Bounds.objection(spaces.Box(-3e38, 3e38, (1,)))


@pytest.mark.parametrize("shapes", [{"vector": (3,)}, {"grid0": (1, 5, 5), "vector": (3,)}])
def test_a_network_starts_near_zero_and_depends_on_the_action(shapes):
    torch.manual_seed(0)
    inputs = {name: torch.ones(2, *shape) for name, shape in shapes.items()}
    values = Network(shapes, 1, Layers(), extra=1)(inputs, torch.tensor([[0.0], [1.0]]))
    assert values.shape == (2, 1)
    assert values[0] != values[1]
    assert values.abs().max() < 0.1


def test_a_target_follows_by_a_fraction_and_catches_up():
    online = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(online.bias)
    target = Target(online)
    torch.nn.init.constant_(online.bias, 8)
    target.follow(0.25)
    assert target.network.bias.item() == 2
    target.catch_up()
    assert target.network.bias.item() == 8


@pytest.mark.parametrize(
    ("seed", "mask", "seeds"),
    [
        (None, None, {}),
        (5, None, {0: 5, 1: 6, 2: 7}),
        (5, [False, True, False], {1: 6}),
        ([9, None, 0], None, {0: 9, 2: 0}),
    ],
)
def test_a_batched_env_is_seeded_as_gymnasiums_vector_envs_are(seed, mask, seeds):
    env = zoo.BatchedEnv(3, [spaces.Discrete(2)] * 2, {})
    reset, env_seeds = env.to_reset(seed, {"reset_mask": mask} if mask else None)
    assert (reset.tolist(), env_seeds) == (mask or [True] * 3, seeds)


def test_a_large_epsilon_shrinks_wide_entries_and_hardly_magnifies_quiet_ones():
    inputs = Inputs(spaces.Box(-9, 9, (2,)), normalize=True, epsilon=9)
    inputs.update({"vector": torch.tensor([[-4.0, 0], [4, 0]])})  # the variances are 16 and 0
    ready = inputs({"vector": torch.tensor([[5.0, 6]])})
    assert ready["vector"][0].tolist() == pytest.approx([1, 2])


def test_normalized_relu_standardises_each_row_first():
    outputs = NormalizedReLU()(torch.tensor([[1.0, 3], [50, 10]]))
    assert outputs.flatten().tolist() == pytest.approx([0, 1, 1, 0], abs=1e-4)
