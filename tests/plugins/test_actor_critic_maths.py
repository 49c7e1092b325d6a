from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import runs
import toys
import zoo
from zoo.nn import Inputs

agent_on = partial(runs.agent_on, "a2c")


def rows_of(agent, progress):
    return agent.rows(agent.collect(progress), progress)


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
    rows = rows_of(agent, 0)
    assert rows["vector"].ravel().tolist() == [0, 1, 0]
    assert rows["returns"].tolist() == returns


def test_the_loss_matches_one_worked_out_by_hand():
    agent = agent_on(toys.Clock, vf_coef=0.5, ent_coef=0.1)
    batch = {
        "actions": torch.tensor([[0], [1]]),
        "advantages": torch.tensor([2.0, -1.0]),
        "returns": torch.tensor([1.0, 3.0]),
    }
    logits = torch.tensor([[0.5, 0.5], [0.25, 0.75]]).log()
    loss, metrics = agent.loss(batch, logits, torch.tensor([0.0, 1.0]))
    expected = {"policy_loss": 0.549306, "value_loss": 2.5, "entropy": 0.627741}
    assert {k: v.item() for k, v in metrics.items()} == pytest.approx(expected, abs=1e-5)
    assert loss.item() == pytest.approx(0.549306 + 1.25 - 0.0627741, abs=1e-5)

    agent = agent_on(toys.Clock, vf_coef=0.5, min_entropy=2)
    (floor,) = agent.regularizers
    extra = [floor(metrics, progress).item() for progress in (0.25, 0.4, 1)]
    assert extra == pytest.approx([(1 - 0.627741) ** 2 / 2, 0, 0], abs=1e-5)


@pytest.mark.parametrize("shared", [True, False])
def test_the_rollouts_forward_pass_gives_the_gradient_of_a_fresh_one(shared):
    agent = agent_on("snake", 8, shared_trunk=shared, normalize_observations=True)
    agent.iterate(0)
    network = agent.policy.network
    rollout = agent.collect(0)
    rows, forward_pass = agent.rows(rollout, 0), (rollout.outputs, rollout.values)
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


def test_transformed_returns_bootstrap_through_the_inverse_and_have_no_gae():
    """V is h(8) = 2.08 everywhere, and each reward is 1 + 3, so the plain returns are 8 and 8."""
    settings = {"transformed_bellman": True, "sign_bonus": 3, "gamma": 0.5}
    agent = agent_on(toys.Clock, hidden=[], n_steps=2, **settings)
    torch.nn.init.zeros_(agent.policy.network.critic.weight)
    torch.nn.init.constant_(agent.policy.network.critic.bias, 2.08)
    rows = rows_of(agent, 0)
    assert rows["returns"].tolist() == pytest.approx([2.08, 2.08])
    torch.nn.init.zeros_(agent.policy.network.critic.bias)
    rows = rows_of(agent, 0)  # plain returns of 6 and 4
    assert rows["advantages"].tolist() == pytest.approx([7**0.5 - 0.94, 5**0.5 - 0.96])


def test_the_count_bonus_falls_with_the_root_of_the_visits_and_is_in_no_stored_reward():
    env = partial(toys.Clock, length=2, reward=0.0)
    agent = agent_on(env, n_steps=8, gamma=0, count_bonus=2)
    rollout = agent.collect(0)
    expected = [2, 0, 2**0.5, 0, 2 / 3**0.5, 0, 1, 0]
    assert agent.rows(rollout, 0)["returns"].tolist() == pytest.approx(expected, abs=1e-6)
    assert not rollout.rewards.any()


def test_each_pixel_is_standardised_and_a_still_one_becomes_zero():
    inputs = Inputs(spaces.Box(0, 255, (4, 4), np.uint8), per_pixel=True)
    images = np.full((2, 4, 4), 51, np.uint8)
    images[:, 1, 2] = 0, 255
    inputs.update(parts := inputs.tensors(images))
    expected = torch.zeros(2, 1, 4, 4)
    expected[:, 0, 1, 2] = torch.tensor([-0.5, 0.5]) / 0.251**0.5
    torch.testing.assert_close(inputs(parts)["grid0"], expected)


@pytest.mark.parametrize(("reward", "learned"), [(-2.0, -20), (2.0, 2)])
def test_loss_aversion_scales_negative_rewards_alone(reward, learned):
    agent = agent_on(partial(toys.Clock, reward=reward), n_steps=2, gamma=0, loss_aversion=10)
    returns = rows_of(agent, 0)["returns"]
    assert returns.tolist() == pytest.approx([learned] * 2)


@pytest.mark.parametrize(("progress", "learned"), [(0, -10), (1 / 3, -20), (1, -80)])
def test_loss_aversion_grows_by_equal_factors(progress, learned):
    settings = {"loss_aversion": 10, "loss_aversion_growth": 8}
    agent = agent_on(partial(toys.Clock, reward=-1.0), n_steps=1, gamma=0, **settings)
    returns = rows_of(agent, progress)["returns"]
    assert returns.item() == pytest.approx(learned)


def test_ppo_logs_its_diagnostics_as_means_over_all_its_updates(monkeypatch):
    agent, added = runs.agent_on("ppo", "CartPole-v1", 2, n_steps=8, batch_size=4, n_epochs=2), []
    add = agent.metrics.add
    monkeypatch.setattr(agent.metrics, "add", lambda metrics: added.append(metrics) or add(metrics))
    logged, updates = agent.iterate(0), added[1:]
    assert (len(updates), updates[0]["approx_kl"].item()) == (8, pytest.approx(0, abs=1e-9))
    for name in ("approx_kl", "clip_fraction", "grad_norm", "policy_loss", "value_loss", "entropy"):
        assert logged[name] == pytest.approx(sum(each[name].item() for each in updates) / 8)
    assert (logged["approx_kl"] > 0, logged["explained_variance"] < 1) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["a2c", "ppo", "sil", "lider"])
@pytest.mark.parametrize("backend", ["torch", "compiled"])
def test_an_entropy_bonus_raises_the_noise_to_its_ceiling_and_no_further(agent, backend):
    settings = {"agent.ent_coef": 100, "agent.learning_rate": 0.05, "agent.log_std_max": 0.1}
    settings |= {"agent.n_steps": 8, "agent.hidden": [8], "run.envs": 2, "run.backend": backend}
    settings |= {"agent.schedule": "constant", "run.evaluations": 0, "env.opponent": "weak"}
    run = zoo.train(agent, "soccer", steps=320, settings=settings, progress=False)["run"]
    log_std = zoo.load(f"{run}/last.safetensors").network.distribution.log_std
    assert log_std.tolist() == pytest.approx([0.1] * 4)


def test_the_noise_starts_under_its_ceiling():
    agent = runs.agent_on("a2c", "Pendulum-v1", log_std_init=1, log_std_max=-0.5)
    assert agent.policy.network.distribution.log_std.item() == -0.5
