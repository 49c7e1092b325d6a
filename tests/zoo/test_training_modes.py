"""Networks with dropout or batch norm act in eval mode, and learn in training mode."""

from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import readings
import tasks
import zoo
from runs import agent_on, brief_run, outcome, quick, resumes_exactly
from zoo import rl
from zoo.nn import Descent, Features, Inputs, Recurrent, Target, depends_on_mode, eval_mode
from zoo_actor_critic import A2C
from zoo_dqn import DQN
from zoo_networks.layers import cnn

AGENTS = ["a2c", "ppo", "sil", "lider", "gail", "ddpg", "td3", "sac", "dqn"]
AGENTS += ["bc", "bcq", "cql", "td3bc"]


def dropping(shape, hidden, activation):
    first = nn.Linear(shape[0], 64), activation(), nn.Dropout(0.1)
    return nn.Sequential(*first, nn.Linear(64, 64), activation())


def normed(shape, hidden, activation):
    return nn.Sequential(nn.Linear(shape[0], 32), nn.BatchNorm1d(32), activation())


def both(shape, hidden, activation):
    return normed(shape, hidden, activation).append(nn.Dropout(0.5))


def half_frozen(shape, hidden, activation):
    return nn.Sequential(normed(shape, hidden, activation).eval(), nn.BatchNorm1d(32))


class Spy(nn.Linear):
    """Notes the mode and the number of rows of each pass."""

    passes = []  # noqa: RUF012

    def __init__(self, shape, hidden, activation):
        super().__init__(shape[0], 8)

    def forward(self, rows):
        Spy.passes.append((self.training, len(rows)))
        return super().forward(rows)


@pytest.fixture(autouse=True)
def _networks(plug):
    Spy.passes.clear()
    plug(network={each.__name__: each for each in (dropping, normed, both, half_frozen, Spy)})


def train(agent, network, out="run", **settings):
    env, arguments = brief_run(agent, "cpu")
    arguments["settings"] |= {"agent.network": network, **settings}
    return zoo.train(agent, env, out=out, **arguments)


def batch_norms(policy):
    networks = [each for each in vars(policy).values() if isinstance(each, nn.Module)]
    return [m for each in networks for m in each.modules() if isinstance(m, nn.BatchNorm1d)]


class Rule(zoo.Policy):
    def __init__(self, observation_space, action_space, network):
        super().__init__(observation_space, action_space, network=network)
        self.inputs, self.choice = Inputs(observation_space), rl.distribution_for(action_space)
        features = Features(self.inputs.shapes, network)
        self.actor = nn.Sequential(self.inputs, features, nn.Linear(features.size, 2))

    def act(self, observations, deterministic):
        return self.actor(self.inputs.tensors(observations)).argmax(1).numpy()


class Reinforce(zoo.Agent):
    """It knows nothing of modes, and learns from the graph that the collector gives it."""

    class Settings(zoo.Settings):
        network: str = "auto"

    def __init__(self, setup, settings):
        env = self.env = setup.env
        self.policy = Rule(env.single_observation_space, env.single_action_space, settings.network)
        self.optimizer = Descent((self.policy.actor.parameters(), 0.01))
        self.collector = rl.RolloutCollector(setup, self.policy.inputs, self.policy.choice)

    def iterate(self, progress):
        self.policy.act(self.env.observation, True)
        rollout = self.collector.collect(self.policy.actor, 5)
        log_probs, _ = self.policy.choice.log_prob_and_entropy(rollout.outputs, rollout.actions)
        self.optimizer.step(rl.policy_gradient_loss(log_probs, rollout.as_rows(rollout.rewards)))
        return {}


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agents_policy_acts_on_each_row_alone_and_its_updates_teach_batch_norm(agent):
    train(agent, "both")
    policy = zoo.load(Path("run/last.safetensors"), imports="zoo.testing.probe")
    rows = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    together = policy.predict(rows, deterministic=True)[0]
    alone = [policy.predict(row, deterministic=True)[0] for row in rows]
    np.testing.assert_allclose(alone, together, atol=1e-5)
    assert all(each.num_batches_tracked > 0 for each in batch_norms(policy))


@pytest.mark.parametrize(
    ("agent", "rows"), [("a2c", 12), ("ppo", 8), ("dqn", 8), ("td3", 8), ("sac", 8)]
)
def test_only_the_batches_of_updates_pass_in_training_mode(agent, rows):
    train(agent, "Spy", **{"run.envs": 3})
    assert {count for training, count in Spy.passes if training} == {rows}
    assert (False, 3) in Spy.passes


def test_an_agent_that_knows_nothing_of_modes_acts_in_one_and_learns_in_the_other():
    quick(Reinforce, "CartPole-v1", 40, settings={"agent.network": "Spy"})
    assert [count for training, count in Spy.passes if training] == [20, 20]


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("a2c", {"agent.n_steps": 1}),
        ("ppo", {"agent.batch_size": 1}),
        ("dqn", {"agent.learning_starts": 0, "agent.n_steps": 1}),
        ("sac", {"agent.learning_starts": 0, "agent.n_steps": 1}),
    ],
)
def test_batch_norm_takes_batches_of_one_row(agent, settings):
    assert train(agent, "normed", **settings, **{"run.envs": 1})["status"] == "finished"


@pytest.mark.parametrize("agent", [A2C, DQN])
def test_building_an_agent_teaches_batch_norm_nothing_and_a_frozen_one_stays_so(agent):
    counts = []

    class Counting(agent):
        def iterate(self, progress):
            counts.append([int(each.num_batches_tracked) for each in batch_norms(self.policy)[:2]])
            return super().iterate(progress)

    settings = {"agent.network": "half_frozen", "agent.n_steps": 2}
    if agent is DQN:
        settings["agent.learning_starts"] = 8
    quick(Counting, "CartPole-v1", 64, settings=settings)
    assert counts[0] == [0, 0]
    assert counts[-1][0] == 0 < counts[-1][1]


@pytest.mark.parametrize("agent", ["a2c", "ppo", "sil", "dqn", "sac"])
def test_a_run_with_such_layers_resumes_exactly(stop_at, agent):
    env, arguments = brief_run(agent, "cpu")
    settings = arguments["settings"] | {"agent.network": "both"}
    assert resumes_exactly(stop_at, agent, env, 96, settings)


@pytest.mark.parametrize(("agent", "rows"), [("a2c", 12), ("ppo", 8)])
def test_a_recurrent_network_may_have_such_layers(agent, rows):
    train(agent, "Spy", **{"run.envs": 3, "agent.recurrent": "lstm"})
    assert {count for training, count in Spy.passes if training} == {rows}


def test_the_padding_for_players_who_have_left_is_in_no_update():
    agent = agent_on("a2c", tasks.Crowd, 6, network="Spy", shared_trunk=True)
    rollout = agent.collect(0)
    seen, playing = [], rollout.observations["active"]
    agent.policy.network.register_forward_pre_hook(lambda _, given: seen.append(given[0]["active"]))
    agent.learn(rollout, 0)
    assert [active.all() for active in seen] == [True]
    assert not playing.all()


def test_evaluations_leave_what_is_learned_as_it_is():
    for name, evaluations in ("few", 1), ("many", 4):
        train("ppo", "both", name, **{"run.evaluations": evaluations, "run.deterministic": True})
    assert outcome("few")[2] == outcome("many")[2]


def test_a_loaded_policy_is_in_eval_mode_and_acts_so_even_if_it_is_put_in_training_mode():
    quick("ppo", "CartPole-v1", 64, "run", settings={"agent.network": "both", "agent.n_steps": 16})
    policy, rows = zoo.load("run"), np.eye(4)
    assert not any(each.training for each in policy.network.modules())
    expected = policy.probabilities(rows)
    policy.network.train()
    assert policy.probabilities(rows).tolist() == expected.tolist()
    assert policy.network.training


def test_such_a_network_exports():
    quick("ppo", "CartPole-v1", 256, "run", settings={"agent.network": "both", "agent.n_steps": 16})
    zoo.export("run", out="policy.pt2")
    rows = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    exported = torch.export.load("policy.pt2").module()(torch.from_numpy(rows))
    assert exported.tolist() == zoo.load("run").predict(rows, deterministic=True)[0].tolist()


def test_a_target_is_in_eval_mode_and_follows_the_buffers():
    online = nn.BatchNorm1d(1)
    online.register_buffer("mask", torch.tensor([-torch.inf, 0.0]))
    target = Target(online)
    online(torch.tensor([[9.0], [11.0]]))  # its running mean moves a tenth of the way to 10
    online.mask = torch.tensor([-torch.inf, 4.0])
    target.follow(0.25)
    assert not target.network.training
    assert target.network.running_mean.item() == pytest.approx(0.25)
    assert target.network.num_batches_tracked == 1
    assert target.network.mask.tolist() == [-torch.inf, 1]


def test_eval_mode_calls_a_modules_own_train_and_leaves_frozen_parts_alone():
    class Merging(nn.Sequential):
        def train(self, mode=True):
            self.is_merged = not mode
            return super().train(mode)

    network = nn.Sequential(Merging(nn.Dropout(), nn.Dropout().eval()))
    with eval_mode(network):
        assert network[0].is_merged
        assert not any(each.training for each in network.modules())
    assert not network[0].is_merged
    assert [each.training for each in network.modules()] == [True, True, True, False]


def _jitter(module, rows):
    return rows + module.training * torch.randn_like(rows)


class ThroughAFunction(nn.Module):
    def forward(self, rows):
        return _jitter(self, rows)


class Skip(nn.Linear):
    def forward(self, rows):
        return rows + super().forward(rows)


@pytest.mark.parametrize(
    ("build", "depends"),
    [
        (nn.Dropout, True),
        (nn.RReLU, True),
        (ThroughAFunction, True),
        (partial(nn.GRU, 2, 2, num_layers=2, dropout=0.1), True),
        (lambda: nn.utils.spectral_norm(nn.Linear(2, 2)), True),
        (lambda: nn.Dropout().eval(), False),
        (partial(Skip, 2, 2), False),
        (partial(nn.LayerNorm, 2), False),
        (partial(Recurrent, "lstm", 2, 2), False),
        (partial(Features, {"vector": (2,), "grid0": (1, 40, 40)}), False),
    ],
)
def test_which_layers_depend_on_the_mode(build, depends):
    assert depends_on_mode(nn.Sequential(build())) == depends


def test_batch_norm_among_convolutions_sees_the_whole_batch():
    network, images = cnn((1, 40, 40), [4], nn.ReLU), torch.rand(128, 1, 40, 40)
    network.insert(1, nn.BatchNorm2d(32))
    plain = nn.Sequential(*deepcopy(network))
    torch.testing.assert_close(network(images), plain(images))
    assert network[1].num_batches_tracked == 1


@pytest.mark.slow
@pytest.mark.parametrize("network", ["dropping", "normed"])
@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_learns_with_such_a_network(agent, network):
    assert readings.score(agent, {}, {"agent.network": network}) > 0.9
