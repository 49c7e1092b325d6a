from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

import toys
import zoo
from zoo import rl
from zoo.envs.wrappers.monitor import Monitor
from zoo.rl.off_policy_agent import half_mirrored
from zoo.storage import archive
from zoo_ddpg import DDPGSettings, parts

TINY = {"run.evaluations": 0, "run.envs": 4, "agent.hidden": [16], "agent.batch_size": 32}
TINY |= {"agent.learning_starts": 40, "agent.learning_rate": 5e-3, "run.threads": 1}


class Dial(toys.Clock):
    action_space = spaces.Box(-1, 1, (1,))


def agent_on(env, name="ddpg", envs=1, mirror=None, **settings):
    torch.manual_seed(0)  # with some weights, all four units are dead
    kind = zoo.lookup("agent", name)
    setup = zoo.Setup(Monitor(zoo.make_vec(env, envs), 0), np.random.default_rng(0), "cpu", mirror)
    return kind(setup, kind.Settings(**{"hidden": [4]} | settings))


def transitions(env, steps, **settings):
    """Return each stored row's observation, reward, next observation and discount."""
    agent = agent_on(env, gamma=0.5, **settings)
    for _ in range(steps):
        agent.iterate(0)
    columns = agent.buffer.state_dict()["columns"]
    names = "vector", "rewards", "next vector", "discounts"
    return list(zip(*(columns[name].flatten().tolist() for name in names), strict=True))


def test_only_a_termination_cuts_the_bootstrap():
    assert transitions(partial(Dial, length=2), 3) == [(0, 1, 1, 0.5), (1, 1, 2, 0), (0, 1, 1, 0.5)]
    limited = lambda: zoo.make(Dial, time_limit=2)  # noqa: E731
    assert transitions(limited, 3) == [(0, 1, 1, 0.5), (1, 1, 2, 0.5), (0, 1, 1, 0.5)]


def test_n_step_returns_stop_at_the_end_of_the_episode():
    assert transitions(partial(Dial, length=4), 7, n_steps=3) == [
        (0, 1.75, 3, 0.125),
        (1, 1.75, 4, 0),
        (2, 1.5, 4, 0),
        (3, 1, 4, 0),
        (0, 1.75, 3, 0.125),
    ]
    limited = lambda: zoo.make(Dial, time_limit=2)  # noqa: E731
    assert transitions(limited, 4, n_steps=3) == [(0, 1.5, 2, 0.25), (1, 1, 2, 0.5)]


def test_after_a_resume_that_restarts_the_envs_no_transition_spans_two_episodes():
    first, second = (agent_on(Dial, gamma=0.5, n_steps=3) for _ in range(2))
    for _ in range(9):
        first.iterate(0)
    assert second.setup.env.load(first.setup.env.save(), 0) == "it has no snapshots"
    second.load_state_dict(first.state_dict())
    for _ in range(3):
        second.iterate(0)
    assert second.buffer.state_dict()["columns"]["next vector"][-3:, 0].tolist() == [9, 9, 3]


def test_no_transition_is_stored_before_n_steps():
    (agent := agent_on(Dial, n_steps=2)).iterate(0)
    assert len(agent.buffer) == 0


def test_td3s_target_takes_the_lower_critic():
    agent = agent_on(Dial, "td3")
    for critic, value in zip(agent.targets.network.critics, (8, 4), strict=True):
        torch.nn.init.zeros_(critic.head.weight)
        torch.nn.init.constant_(critic.head.bias, value)
    next_observations = {"vector": torch.ones(2, 1)}
    batch = rl.Transitions(
        {}, None, torch.tensor([1.0, 2]), torch.tensor([0.5, 0]), next_observations
    )
    assert agent.q_target(batch).tolist() == [3, 2]


def test_td3_moves_actor_and_targets_on_every_other_update_and_targets_by_tau():
    agent = agent_on(Dial, "td3", learning_starts=0, tau=0.25, learning_rate=0.1)
    actor, target = (nets.actor[1].bias for nets in (agent.policy.networks, agent.targets.network))
    agent.iterate(0)
    assert (actor.item(), target.item()) == (0, 0)
    agent.iterate(0)
    assert abs(actor.item()) == pytest.approx(0.1, rel=0.01)  # Adam's first step is its rate
    assert target.item() == pytest.approx(0.25 * actor.item())


def test_the_losses_and_metrics_match_those_worked_out_by_hand():
    """Q(s, a) = 2 s + 3 a + 1, and the actor's output before tanh is 0.5."""
    settings = {"hidden": [], "saturation_coef": 0.4, "priority_beta": 1, "learning_rate": 1e-30}
    agent = agent_on(Dial, **settings)
    actor, critic = agent.policy.networks.actor[1], agent.policy.networks.critics[0].head
    actor.load_state_dict({"weight": torch.zeros(1, 1), "bias": torch.tensor([0.5])})
    critic.load_state_dict({"weight": torch.tensor([[2.0, 3]]), "bias": torch.ones(1)})
    rows = {"vector": torch.tensor([[0.0], [1]]), "actions": torch.tensor([[1.0], [-1]])}
    rows |= {"next vector": torch.zeros(2, 1), "rewards": torch.tensor([1.0, 2])}
    agent.update(rows | {"discounts": torch.zeros(2), "chances": torch.tensor([0.1, 0.4])}, 0)
    metrics = agent.metrics.pop()  # Q is 4 and 0, so the errors are 3 and -2, weighed 1 and 1/4
    assert (metrics["mean_q"], metrics["critic_loss"]) == (2, (9 + 1) / 2)
    assert metrics["grad_norm"] == pytest.approx((0.5**2 + 3.5**2 + 2.5**2) ** 0.5)
    assert metrics["actor_loss"] == pytest.approx(0.4 * 0.25 - (2 + 3 * np.tanh(0.5)))


@pytest.mark.parametrize(
    ("kind", "deviation", "correlation"),
    [("ou", 0.3 * (0.25 / 0.19) ** 0.5, 0.9), ("gaussian", 0.3, 0)],
)
def test_the_noise_has_the_expected_std_and_autocorrelation(kind, deviation, correlation):
    settings = DDPGSettings(noise=kind, noise_sigma=0.3, noise_theta=0.4, noise_dt=0.25)
    env = SimpleNamespace(num_envs=20_000, single_action_space=Dial.action_space)
    noise = parts.noise(zoo.Setup(env, np.random.default_rng(0), "cpu"), settings)
    *_, before, after = (noise.sample()[:, 0] for _ in range(50))
    assert after.std() == pytest.approx(deviation, rel=0.02)
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(correlation, abs=0.02)


def test_augment_mirrors_half_of_a_batch_in_all_its_columns():
    mirror = zoo.Mirror(observation_signs=-1, action_signs=-1)
    rows = dict.fromkeys(("vector", "next vector", "actions"), torch.ones(4, 1))
    batch = half_mirrored(rows, mirror)
    assert [column[:, 0].tolist() for column in batch.values()] == [[-1, 1, -1, 1]] * 3


def learned(agent, env, steps, settings):
    run = zoo.train(agent, env, steps=steps, settings=settings, progress=False)["run"]
    return zoo.evaluate(env, run, episodes=32)["metrics"]["return"]["mean"]


@pytest.mark.slow
def test_ddpg_learns_pendulum():
    """Random play scores about -1,200."""
    assert learned("ddpg", "Pendulum-v1", None, {"run.evaluations": 0}) > -250


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "observations", "actions", "settings"),
    [
        ("td3", "Box", "lopsided Box", {}),
        ("ddpg", "Tuple", "Box", {"agent.buffer": "prioritized", "agent.noise": "gaussian"}),
        ("ddpg", "small image", "Box", {"agent.learning_rate": 1e-4}),
    ],
)
def test_it_learns_on_other_spaces(agent, observations, actions, settings):
    """The best single action, whatever the cue, pays 0.5."""
    larger = {"run.envs": 8, "agent.hidden": [32], "agent.batch_size": 64}
    settings = TINY | larger | {"agent.critic_learning_rate": 5e-3} | settings
    assert learned(agent, toys.cue(observations, actions), 9600, settings) > 0.8


def test_a_new_run_starts_with_targets_like_the_weights_it_was_given():
    first = zoo.train("ddpg", Dial, steps=80, settings=TINY)["run"]
    still = TINY | {"agent.learning_rate": 1e-12, "agent.critic_learning_rate": 1e-12}
    second = zoo.train("ddpg", Dial, steps=80, settings=still, weights=first, seed=1)["run"]
    targets = archive.read(Path(second, "checkpoint.safetensors"), "checkpoint")["agent"]["targets"]
    for name, value in zoo.load(first).networks.state_dict().items():
        np.testing.assert_allclose(targets[name], value, atol=1e-8)


class ExplodingReward(Dial):
    def step(self, action):
        self.reward = 1e30 if self.now > 30 else 1
        return super().step(action)


@pytest.mark.parametrize("buffer", ["replay", "prioritized"])
def test_an_infinite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(buffer):
    settings = TINY | {"agent.buffer": buffer, "agent.buffer_size": 100}
    settings |= {"agent.normalize_rewards": False, "run.steps": 1000}
    with pytest.raises(zoo.ZooError, match="critic_loss is inf"):
        zoo.train("ddpg", ExplodingReward, settings=settings, checkpoint_every=0, out="run")
    assert archive.read(Path("run/checkpoint.safetensors"), "checkpoint")["env"]["steps"] > 100
    assert np.isfinite(zoo.load("run/last.safetensors").predict([1])[0]).all()
