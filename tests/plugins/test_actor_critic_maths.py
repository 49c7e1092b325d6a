import math
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import runs
import toys
import zoo
from zoo.nn import Inputs, RunningMoments
from zoo_actor_critic.distributions import Categorical, Gaussian
from zoo_actor_critic.returns import RewardScale, advantages, discounted, h, h_inverse


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


agent_on = partial(runs.agent_on, "a2c")


@pytest.mark.parametrize(
    ("lam", "ended", "next_values", "expected"),
    [
        # With gamma 0.5 the one-step errors are 1 + 2 - 2, 2 + 3 - 4 and 3 + 4 - 6: all 1.
        (0, (0, 0, 0), (4, 6, 8), (1, 1, 1)),
        (1, (0, 0, 0), (4, 6, 8), (1.75, 1.5, 1)),
        (0.5, (0, 0, 0), (4, 6, 8), (1.3125, 1.25, 1)),
        (1, (0, 1, 0), (4, 0, 8), (0, -2, 1)),  # a termination
        (1, (0, 1, 0), (4, 10, 8), (2.5, 3, 1)),  # a truncation
    ],
)
def test_advantages_match_those_worked_out_by_hand(lam, ended, next_values, expected):
    rewards, values = column(1, 2, 3), column(2, 4, 6)
    found = advantages(rewards, values, column(*next_values), column(*ended, dtype=bool), 0.5, lam)
    np.testing.assert_allclose(found, column(*expected))


@pytest.mark.parametrize(
    ("env", "returns"),
    [
        (partial(toys.Clock, length=2), [1.5, 1, 1 + 0.5 * 10]),
        (lambda: zoo.make(toys.Clock, time_limit=2), [1 + 0.5 * 11, 1 + 0.5 * 20, 1 + 0.5 * 10]),
    ],
    ids=["termination", "truncation"],
)
def test_only_a_truncation_bootstraps_and_from_the_true_final_observation(env, returns):
    agent = agent_on(env, hidden=[], n_steps=3, gamma=0.5, gae_lambda=1)
    torch.nn.init.constant_(agent.policy.network.critic.weight, 10)  # V = 10 * the step count
    rows = agent.collect(agent.policy.network, 0).rows
    assert rows["vector"].ravel().tolist() == [0, 1, 0]
    assert rows["returns"].tolist() == returns


def test_the_loss_matches_one_worked_out_by_hand():
    agent = agent_on(toys.Clock, vf_coef=0.5, ent_coef=0.1)
    batch = {
        "choices": torch.tensor([[0], [1]]),
        "advantages": torch.tensor([2.0, -1.0]),
        "returns": torch.tensor([1.0, 3.0]),
    }
    logits = torch.tensor([[0.5, 0.5], [0.25, 0.75]]).log()
    loss, figures = agent.loss(batch, logits, torch.tensor([0.0, 1.0]))
    expected = {"policy_loss": 0.549306, "value_loss": 2.5, "entropy": 0.627741}
    assert {k: v.item() for k, v in figures.items()} == pytest.approx(expected, abs=1e-5)
    assert loss.item() == pytest.approx(0.549306 + 1.25 - 0.0627741, abs=1e-5)

    agent = agent_on(toys.Clock, vf_coef=0.5, min_entropy=2)
    losses = [agent.loss(batch, logits, torch.tensor([0.0, 1.0]), p)[0] for p in (0.25, 0.4, 1)]
    extra = [loss.item() - 0.549306 - 1.25 for loss in losses]
    assert extra == pytest.approx([(1 - 0.627741) ** 2 / 2, 0, 0], abs=1e-5)


@pytest.mark.parametrize("shared", [True, False])
def test_the_rollouts_forward_pass_gives_the_gradient_of_a_fresh_one(shared):
    agent = agent_on("snake", 8, shared_trunk=shared, normalize_observations=True)
    agent.iterate(0)
    network = agent.policy.network
    rollout = agent.collect(network, 0)
    rows, forward_pass = rollout.rows, (rollout.outputs, rollout.values)
    reused, fresh = (
        torch.autograd.grad(agent.loss(rows, *one)[0], list(network.parameters()))
        for one in (forward_pass, network(rows))
    )
    torch.testing.assert_close(reused, fresh)


def test_each_part_has_its_own_rate_and_both_fall_with_progress():
    agent = agent_on("CartPole-v1", 4, learning_rate=0.01, critic_learning_rate=0.1)
    network = agent.policy.network
    agent.iterate(0.75)  # Adam's first step moves each weight by its learning rate
    assert network.actor.bias.abs().max().item() == pytest.approx(0.0025, rel=0.02)
    assert network.critic.bias.abs().item() == pytest.approx(0.025, rel=0.02)


def test_categorical_samples_follow_the_probabilities():
    logits = np.log(np.tile([0.1, 0.3, 0.6], (50_000, 1)))
    choices = Categorical(spaces.Discrete(3)).choose(logits, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(choices[:, 0]) / 50_000, [0.1, 0.3, 0.6], atol=0.01)


def test_independent_choices_add_their_log_probabilities_and_entropies():
    logits = torch.tensor([[0.5, 0.5, 0.25, 0.25, 0.5]]).log()
    scores = Categorical(spaces.MultiDiscrete([2, 3])).score(logits, torch.tensor([[1, 0]]))
    assert [s.item() for s in scores] == pytest.approx([math.log(1 / 8), 2.5 * math.log(2)])


def test_a_gaussian_scores_like_the_textbook_and_maps_onto_the_bounds():
    gaussian = Gaussian(spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf])))
    gaussian.log_std.data[:] = torch.tensor([1.0, 2.0]).log()
    log_prob, entropy = gaussian.score(torch.zeros(1, 2), torch.tensor([[1.0, 2.0]]))
    assert log_prob.item() == pytest.approx(-1 - math.log(2 * math.pi * 2))
    assert entropy.item() == pytest.approx(1 + math.log(2 * math.pi * 2))
    assert gaussian.for_env(np.array([[0, 7.0], [-3, -7.0]])).tolist() == [[5, 7], [0, -7]]


def test_running_moments_equal_those_of_all_rows_at_once():
    rows, moments = torch.tensor([[1.0], [2.0], [3.0], [10.0]]), RunningMoments(1)
    for batch in rows.split(3):
        moments.update(batch)
    assert (moments.mean.item(), moments.variance.item()) == pytest.approx((4, 12.5))


def test_rewards_are_scaled_by_the_deviation_of_their_discounted_sums():
    scaled = RewardScale(1, 0.5)(column(2, 4, 2, 4), column(0, 1, 0, 0, dtype=bool))
    np.testing.assert_allclose(scaled, column(2, 4, 2, 4) / 1.5, rtol=1e-5)  # sums 2, 5, 2, 5


def test_h_has_the_published_values_and_its_inverse_undoes_it():
    np.testing.assert_allclose(h([0, 1, 3, -8, 99]), [0, 0.4242136, 1.03, -2.08, 9.99], atol=1e-7)
    values = np.float32([0, 1e-3, -0.5, 7, -1e6])
    np.testing.assert_allclose(h_inverse(h(values)), values, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(
        h(discounted(np.array([3, 0, 12]), 0, 0.99)), [3.117650, 2.707672, 2.725551], atol=1e-6
    )


def test_transformed_returns_bootstrap_through_the_inverse_and_have_no_gae():
    """V is h(8) = 2.08 everywhere, and each reward is 1 + 3, so the plain returns are 8 and 8."""
    settings = {"transformed_bellman": True, "sign_bonus": 3, "gamma": 0.5}
    agent = agent_on(toys.Clock, hidden=[], n_steps=2, **settings)
    torch.nn.init.zeros_(agent.policy.network.critic.weight)
    torch.nn.init.constant_(agent.policy.network.critic.bias, 2.08)
    rows = agent.collect(agent.policy.network, 0).rows
    assert rows["returns"].tolist() == pytest.approx([2.08, 2.08])
    torch.nn.init.zeros_(agent.policy.network.critic.bias)
    rows = agent.collect(agent.policy.network, 0).rows  # plain returns of 6 and 4
    assert rows["advantages"].tolist() == pytest.approx([7**0.5 - 0.94, 5**0.5 - 0.96])


def test_the_count_bonus_falls_with_the_root_of_the_visits_and_is_in_no_stored_reward():
    env = partial(toys.Clock, length=2, reward=0.0)
    agent = agent_on(env, n_steps=8, gamma=0, count_bonus=2)
    rollout = agent.collect(agent.policy.network, 0)
    expected = [2, 0, 2**0.5, 0, 2 / 3**0.5, 0, 1, 0]
    assert rollout.rows["returns"].tolist() == pytest.approx(expected, abs=1e-6)
    assert not rollout.rewards.any()


def test_each_pixel_is_standardised_and_a_still_one_becomes_zero():
    inputs = Inputs(spaces.Box(0, 255, (4, 4), np.uint8), pictures=True)
    pictures = np.full((2, 4, 4), 51, np.uint8)
    pictures[:, 1, 2] = 0, 255
    inputs.update(parts := inputs.tensors(pictures))
    expected = torch.zeros(2, 1, 4, 4)
    expected[:, 0, 1, 2] = torch.tensor([-0.5, 0.5]) / 0.251**0.5
    torch.testing.assert_close(inputs(parts)["grid0"], expected)


@pytest.mark.parametrize(("reward", "learned"), [(-2.0, -20), (2.0, 2)])
def test_loss_aversion_scales_negative_rewards_alone(reward, learned):
    agent = agent_on(partial(toys.Clock, reward=reward), n_steps=2, gamma=0, loss_aversion=10)
    returns = agent.collect(agent.policy.network, 0).rows["returns"]
    assert returns.tolist() == pytest.approx([learned] * 2)


@pytest.mark.parametrize(("progress", "learned"), [(0, -10), (1 / 3, -20), (1, -80)])
def test_loss_aversion_grows_by_equal_factors(progress, learned):
    fear = {"loss_aversion": 10, "loss_aversion_growth": 8}
    agent = agent_on(partial(toys.Clock, reward=-1.0), n_steps=1, gamma=0, **fear)
    returns = agent.collect(agent.policy.network, progress).rows["returns"]
    assert returns.item() == pytest.approx(learned)
