import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions

import toys
import zoo
from runs import agent_on, mean, resumes_exactly
from zoo import rl


class Dial(toys.Clock):
    action_space = spaces.Box(-1, 1, (1,))


def constant(network, *outputs):
    """Make a network give these outputs, whatever its input."""
    head = list(network.modules())[-1]
    head.weight.data.zero_()
    head.bias.data = torch.tensor(outputs)


def batch_of(rewards, discounts):
    observations = {"vector": torch.zeros(len(rewards), 1)}
    columns = torch.zeros(len(rewards), 1), torch.tensor(rewards), torch.tensor(discounts)
    return rl.Transitions(observations, *columns, observations)


def test_the_squashed_density_is_that_of_torchs_transformed_normal():
    means, log_stds, noise = torch.randn(3, 5, 2, generator=torch.Generator().manual_seed(0)) / 2
    actions, log_probs = rl.squashed_gaussian(means, log_stds, noise)
    normal = distributions.Normal(means, log_stds.exp())
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    torch.testing.assert_close(log_probs, squashed.log_prob(actions).sum(1), atol=1e-4, rtol=0)


def test_the_squashed_density_stays_finite_at_the_bounds():
    zero = torch.zeros(2, 1)
    actions, log_probs = rl.squashed_gaussian(torch.tensor([[50.0], [-50.0]]), zero, zero)
    assert actions.tolist() == [[1], [-1]]
    # There 1 - tanh(u)^2 is 4 exp(-2|u|).
    assert log_probs.tolist() == pytest.approx([100 - math.log(4) - math.log(2 * math.pi) / 2] * 2)


def test_the_target_has_the_lower_critic_and_the_entropy_bonus(monkeypatch):
    agent = agent_on("sac", Dial, hidden=[4], temperature=0.5)
    for critic, value in zip(agent.targets.network, (7.0, 3.0), strict=True):
        constant(critic, value)
    monkeypatch.setattr(agent, "sample_actions", lambda _: (torch.zeros(2, 1), -2 * torch.ones(2)))
    assert agent.q_target(batch_of([1.0, 1.0], [0.5, 0.0])).tolist() == [1 + 0.5 * (3 + 1), 1]


@pytest.mark.parametrize(("log_std", "rises"), [(-1.0, False), (-5.0, True)])
def test_the_temperature_rises_only_while_the_entropy_is_below_its_target(log_std, rises):
    """These Gaussians have entropies of about 0.3 and -3.6, and the target is -1."""
    agent = agent_on("sac", Dial, 64, hidden=[4], learning_starts=0)
    constant(agent.policy.networks.actor, 0.0, log_std)
    agent.iterate(0)
    assert (agent.temperature().item() > 1) == rises


def test_a_learning_rate_of_0_fixes_the_temperature():
    agent = agent_on("sac", Dial, 8, learning_starts=0, temperature_learning_rate=0)
    agent.iterate(0)
    assert agent.temperature().item() == 1


def test_correlated_noise_keeps_a_deviation_of_1():
    noise = agent_on("sac", Dial, 2, noise_correlation=0.8).noise
    draws = np.array([noise.sample()[0, 0] for _ in range(20_000)])
    assert draws.std() == pytest.approx(1, abs=0.05)
    assert np.corrcoef(draws[1:], draws[:-1])[0, 1] == pytest.approx(0.8, abs=0.02)


def test_the_policy_plays_its_mean_or_a_sample_within_the_bounds():
    policy = agent_on("sac", "Pendulum-v1").policy
    constant(policy.networks.actor, 0.5, 0.0)
    observations = np.zeros((500, 3), np.float32)
    assert policy.act(observations, True) == pytest.approx(2 * math.tanh(0.5))
    assert np.arctanh(policy.act(observations, False) / 2).std() == pytest.approx(1, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "compiled"])
def test_it_resumes_exactly_in_self_play(stop_at, backend):
    settings = {"agent.hidden": [16], "agent.learning_starts": 64, "agent.batch_size": 32}
    settings |= {"run.backend": backend, "run.pool_every": 100, "agent.noise_correlation": 0.5}
    assert resumes_exactly(stop_at, "sac", "soccer", 400, settings)


@pytest.mark.slow
def test_it_learns_pendulum():
    """Random play scores about -1,200."""
    run = zoo.train("sac", "Pendulum-v1", settings={"run.evaluations": 1}, progress=False)
    assert mean(run["score"]) > -300


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "compiled"])
def test_it_learns_from_images(backend):
    """The best single action, whatever the cue, pays 0.5."""
    settings = {"agent.hidden": [32], "agent.batch_size": 32, "agent.learning_starts": 40}
    settings |= {"agent.learning_rate": 3e-4, "agent.temperature": 0.05, "run.envs": 8}
    env = toys.cue("small image", "Box")
    run = zoo.train(
        "sac", env, steps=6400, settings=settings | {"run.backend": backend}, progress=False
    )
    assert run["backend"] == backend
    assert mean(run["score"]) > 0.8


@pytest.mark.parametrize("is_fixed", [False, True])
def test_training_on_from_weights_keeps_a_learned_temperature(is_fixed):
    settings = {"agent.learning_starts": 0, "run.evaluations": 0}
    first = zoo.train("sac", Dial, steps=8, settings=settings | {"agent.temperature": 0.01})
    settings |= {"agent.temperature": 1}
    settings |= {"agent.temperature_learning_rate": 0} if is_fixed else {}
    second = zoo.train("sac", Dial, steps=32, settings=settings, weights=first["run"])
    expected = 1 if is_fixed else 0.01
    assert zoo.load(second["run"]).temperature().item() == pytest.approx(expected, rel=0.05)
