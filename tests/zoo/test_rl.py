"""The public RL parts, on values worked out by hand."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from torch import tensor

import toys
import zoo
from zoo import rl
from zoo.envs.wrappers.monitor import Monitor
from zoo.nn import Inputs, RunningMoments


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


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
    found = rl.gae(rewards, values, column(*next_values), column(*ended, dtype=bool), 0.5, lam)
    np.testing.assert_allclose(found, column(*expected))


def test_categorical_samples_follow_the_probabilities():
    logits = np.log(np.tile([0.1, 0.3, 0.6], (50_000, 1)))
    actions = rl.Categorical(spaces.Discrete(3)).sample(logits, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions[:, 0]) / 50_000, [0.1, 0.3, 0.6], atol=0.01)


def test_independent_actions_add_their_log_probabilities_and_entropies():
    logits = torch.tensor([[0.5, 0.5, 0.25, 0.25, 0.5]]).log()
    scores = rl.Categorical(spaces.MultiDiscrete([2, 3])).log_prob_and_entropy(
        logits, torch.tensor([[1, 0]])
    )
    assert [s.item() for s in scores] == pytest.approx([math.log(1 / 8), 2.5 * math.log(2)])


def test_a_gaussian_scores_like_the_textbook_and_maps_onto_the_bounds():
    gaussian = rl.Gaussian(spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf])))
    gaussian.log_std.data[:] = torch.tensor([1.0, 2.0]).log()
    log_prob, entropy = gaussian.log_prob_and_entropy(torch.zeros(1, 2), torch.tensor([[1.0, 2.0]]))
    assert log_prob.item() == pytest.approx(-1 - math.log(2 * math.pi * 2))
    assert entropy.item() == pytest.approx(1 + math.log(2 * math.pi * 2))
    assert gaussian.for_env(np.array([[0, 7.0], [-3, -7.0]])).tolist() == [[5, 7], [0, -7]]


def test_running_moments_equal_those_of_all_rows_at_once():
    rows, moments = torch.tensor([[1.0], [2.0], [3.0], [10.0]]), RunningMoments(1)
    for batch in rows.split(3):
        moments.update(batch)
    assert (moments.mean.item(), moments.variance.item()) == pytest.approx((4, 12.5))


def test_rewards_are_scaled_by_the_deviation_of_their_discounted_sums():
    rollout = SimpleNamespace(rewards=column(2, 4, 2, 4), ended=column(0, 1, 0, 0, dtype=bool))
    scaled = rl.RewardNormalizer(1, 0.5)(rollout, 0)
    np.testing.assert_allclose(scaled, column(2, 4, 2, 4) / 1.5, rtol=1e-5)  # sums 2, 5, 2, 5


def test_h_has_the_published_values_and_its_inverse_undoes_it():
    np.testing.assert_allclose(
        rl.signed_hyperbolic([0, 1, 3, -8, 99]), [0, 0.4242136, 1.03, -2.08, 9.99], atol=1e-7
    )
    values = np.float32([0, 1e-3, -0.5, 7, -1e6])
    np.testing.assert_allclose(
        rl.signed_parabolic(rl.signed_hyperbolic(values)), values, rtol=1e-9, atol=1e-10
    )
    np.testing.assert_allclose(
        rl.signed_hyperbolic(rl.discounted_returns(np.array([3, 0, 12]), 0, 0.99)),
        [3.117650, 2.707672, 2.725551],
        atol=1e-6,
    )


def test_the_surrogate_is_clipped_only_where_that_lowers_it():
    ratios, advantages = tensor([1.5, 0.5, 1.5, 0.5, 1.1]), tensor([2.0, 2, -2, -2, 2])
    found = rl.clipped_surrogate(ratios.requires_grad_(), advantages, 0.2)
    assert torch.autograd.grad(found.sum(), ratios)[0].tolist() == [0, 2, -2, 0, 2]
    assert found.tolist() == pytest.approx([2.4, 1, -3, -1.6, 2.2])


def test_the_diagnostics_of_ppo():
    log_ratios = tensor([2.0, 0.5, 1.1, 1]).log()
    expected = (1 - math.log(2) - 0.5 + math.log(2) + 0.1 - math.log(1.1)) / 4
    assert rl.approx_kl(log_ratios).item() == pytest.approx(expected)
    assert rl.clip_fraction(log_ratios, 0.2).item() == 0.5


def test_explained_variance_is_1_for_a_perfect_critic_and_0_for_a_constant():
    returns = np.array([1.0, 3, 5])
    found = [
        rl.explained_variance(values, returns) for values in (returns, np.ones(3), returns / 2)
    ]
    assert found == pytest.approx([1, 0, 0.75])
    assert rl.explained_variance(returns, np.ones(3)) is None


def test_the_td_target_takes_the_lowest_critic_and_has_no_gradient():
    first, second = tensor([8.0, 1], requires_grad=True), tensor([4.0, 9])
    target = rl.td_target(tensor([1.0, 2]), tensor([0.5, 1]), first, second)
    assert (target.tolist(), target.requires_grad) == ([3, 3], False)


def test_smoothing_keeps_within_its_clip_and_the_bounds():
    torch.manual_seed(0)
    smoothed = rl.smoothed_actions(torch.full((1000, 1), 0.75), std=10, noise_clip=0.5)
    assert (smoothed.min().item(), smoothed.max().item()) == (0.25, 1)


@pytest.mark.parametrize("kind", [np.array, tensor])
def test_a_squashed_sample_is_the_same_for_arrays_and_tensors(kind):
    means, log_stds = kind([[1.0, 0]]), kind([[np.log(2), 0]])
    actions, unsquashed = rl.squashed_sample(means, log_stds, kind([[-0.5, np.log(3)]]))
    assert type(actions) is type(means)
    assert unsquashed[0].tolist() == pytest.approx([0, np.log(3)])
    assert actions[0].tolist() == pytest.approx([0, 0.8])  # (9 - 1) / (9 + 1)


def two_transitions(next_action_masks=None):
    following = {"vector": tensor([[2.0], [4]])}
    columns = torch.zeros(2, 1), tensor([1.0, 2]), tensor([0.5, 1])
    return rl.Transitions({}, *columns, following, None, next_action_masks)


def test_td3s_target_takes_the_lowest_critic_at_the_smoothed_action(monkeypatch):
    def q_values(observations, actions):
        return torch.cat([observations["vector"].T * actions.T, tensor([[9.0, 3.5]])])

    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    batch, actions = two_transitions(), tensor([[0.5], [0.75]])
    assert rl.td3_target(batch, q_values, actions).tolist() == [1 + 0.5 * 1, 2 + 3]
    smoothed = rl.td3_target(batch, q_values, actions, std=2, noise_clip=0.25)
    assert smoothed.tolist() == [1 + 0.5 * 1.5, 2 + 3.5]


def test_the_double_q_target_values_the_legal_action_that_ranks_best():
    batch = two_transitions(tensor([[True, True, True], [True, False, True]]))
    next_q, ranking = tensor([[8.0, 4, 6], [7, 9, 5]]), tensor([[0.0, 2, 1], [0, 2, 1]])
    assert rl.double_q_target(batch, next_q, ranking).tolist() == [1 + 0.5 * 4, 2 + 5]


class Doubling(rl.NetworkPolicy):
    def tensors(self, observations):
        return {"vector": torch.from_numpy(observations)}

    def outputs_from(self, parts):
        return parts["vector"] * tensor([2, 1])

    def act(self, observations, deterministic):
        return self.masked_outputs(observations).argmax(1)


def test_a_network_policy_mirrors_its_outputs_back_before_it_masks_them():
    symmetry = {"observation_signs": -1, "action_order": [1, 0]}
    policy = Doubling(spaces.Box(-9, 9, (2,)), spaces.Discrete(2), symmetry=symmetry)
    observations = np.array([[1.0, 3], [-1, -3]])
    assert policy.network_outputs(observations).tolist() == [[2, 3], [-2, -3]]
    assert policy.masked_outputs(observations).tolist() == [[2, 3], [3, 2]]
    policy = policy.conditioned(np.array([[True, False], [True, False]]))
    assert policy.masked_outputs(observations).tolist() == [[2, -np.inf], [3, -np.inf]]


def test_the_q_loss_weighs_each_row_for_every_critic():
    q_values, targets = tensor([[1.0, 2], [3, 0]]), tensor([1.0, 1])
    assert rl.q_loss(q_values, targets).item() == 1.5
    assert rl.q_loss(q_values, targets, tensor([0.5, 1])).item() == 1


def test_importance_weights_are_relative_to_the_least_likely_row():
    chances = tensor([0.1, 0.4])
    assert rl.importance_weights(chances, 0.5).tolist() == [1, 0.5]
    assert rl.importance_weights(chances, 1, least=0.05).tolist() == [0.5, 0.125]


def test_schedules():
    assert [rl.linear(1, 0.2, progress) for progress in (0, 0.5, 3)] == pytest.approx([1, 0.6, 0.2])
    assert rl.exponential(10, 8, 1 / 3) == pytest.approx(20)
    assert (rl.lr_scale("linear", 0.75), rl.lr_scale("constant", 0.75)) == (0.25, 1)


def test_metrics_are_averaged_over_the_updates_that_have_them():
    averages = rl.MetricAverages()
    averages.add({"loss": tensor(1.0, requires_grad=True), "rare": None})
    averages.add({"loss": 2.0, "rare": 5})
    assert (averages.pop(), averages.pop()) == ({"loss": 1.5, "rare": 5}, {})


def test_the_drift_returns_to_its_mean_and_restarts_with_the_episode():
    noise = rl.OrnsteinUhlenbeck((2, 1), np.random.default_rng(0), 0, theta=0.5, dt=0.5, mu=0.2)
    noise.load_state_dict({"x": np.ones((2, 1))})
    noise.reset(np.array([False, True]))
    assert noise.sample()[:, 0] == pytest.approx([0.8, 0.2])


def collector_on(env, envs=1):
    setup = zoo.Setup(Monitor(zoo.make_vec(env, envs), 0), np.random.default_rng(0), "cpu")
    inputs = Inputs(setup.env.single_observation_space)
    return rl.RolloutCollector(setup, inputs, rl.Categorical(setup.env.single_action_space))


def uniform(observations):
    return torch.zeros(len(observations["vector"]), 2)


def test_a_callback_overrides_actions_and_replaces_rewards():
    class Insist(rl.RolloutCallback):
        def before_step(self, actions):
            actions[:] = 1

        def after_step(self, rewards, terminated, ended):
            rewards[ended] = 9

    collector = collector_on(partial(toys.Clock, length=2))
    collector.callbacks.append(Insist())
    rollout = collector.collect(uniform, 8)
    assert rollout.actions.ravel().tolist() == [1] * 8
    assert rollout.rewards.ravel().tolist() == [1, 9] * 4


def test_a_part_of_a_rollout_keeps_its_own_rows_and_final_observations():
    limits = iter([2, 3])
    collector = collector_on(lambda: TimeLimit(toys.Clock(), next(limits)), envs=2)
    part = collector.collect(uniform, 4).of_envs(slice(1, 2))
    assert part.observations["vector"].ravel().tolist() == [0, 1, 2, 0]
    valued = part.with_values(part.observations["vector"][:, 0], lambda rows: rows["vector"][:, 0])
    assert valued.next_values.ravel().tolist() == [1, 2, 3, 1]
