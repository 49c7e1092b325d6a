from functools import partial

import numpy as np
import pytest
import torch

import tasks
import toys
import zoo
from runs import agent_on, mean, resumes_exactly
from zoo import rl
from zoo.rl.off_policy_agent import half_mirrored
from zoo_dqn.exploration import EpsilonGreedy
from zoo_dqn.policy import DQNPolicy, QNetwork

SMALL = {"agent.hidden": [32], "agent.batch_size": 32, "agent.learning_starts": 40}


def constant(network, value, advantages):
    for stream, outputs in (network.value, [value]), (network.advantages, advantages):
        if stream:
            stream.head.weight.data.zero_()
            stream.head.bias.data = torch.tensor(outputs, dtype=torch.float32)


def test_dueling_q_is_the_value_plus_the_centred_advantages():
    policy = agent_on("dqn", "Acrobot-v1").policy
    constant(policy.networks, 10, [1, 2, 6])
    assert policy.scores(np.zeros((1, 6))).tolist() == [[8, 9, 13]]


@pytest.mark.parametrize(
    ("double", "legal", "next_value"),
    [(True, None, 4), (False, None, 8), (True, [1, 0, 1], 2), (False, [1, 1, 0], 4)],
)
def test_the_target_values_the_best_legal_action(double, legal, next_value):
    agent = agent_on("dqn", "Acrobot-v1", dueling=False, double=double)
    constant(agent.policy.networks, 0, [1, 3, 0])
    constant(agent.targets.network, 0, [2, 4, 8])
    observations, masks = {"vector": torch.zeros(1, 6)}, legal and torch.tensor([legal]).bool()
    columns = torch.zeros(1, 1), torch.ones(1), torch.tensor([0.5])
    batch = rl.Transitions(observations, *columns, observations, None, masks)
    assert agent.q_target(batch).item() == 1 + 0.5 * next_value


def test_the_target_network_is_copied_at_its_interval():
    settings = {"learning_starts": 0, "tau": 1, "target_update_interval": 3}
    agent, is_copy = agent_on("dqn", "CartPole-v1", 4, **settings), []
    for _ in range(6):
        agent.iterate(0)
        networks = agent.policy.networks, agent.targets.network
        is_copy.append(torch.allclose(*(each.value.head.bias for each in networks)))
    assert is_copy == [False, False, True] * 2


@pytest.mark.parametrize(("overlap", "stored", "updates"), [(False, 12, 3), (True, 8, 2)])
def test_with_overlap_a_step_is_learned_from_during_the_next(overlap, stored, updates):
    agent = agent_on("dqn", "CartPole-v1", 4, learning_starts=0, n_steps=1, overlap=overlap)
    for _ in range(3):
        agent.iterate(0)
    assert (len(agent.buffer), agent.updates) == (stored, updates)


@pytest.mark.parametrize("repeat", [0, 0.9])
def test_epsilon_is_the_fraction_of_random_actions_however_long_they_last(repeat):
    exploration, never = EpsilonGreedy(500, repeat, np.random.default_rng(0)), np.zeros(500, bool)
    q_values = np.tile([0, 0, 0, 1], (500, 1))
    actions = np.array([exploration.actions(q_values, None, never, 0.4) for _ in range(400)])[100:]
    assert (actions == 0).mean() == pytest.approx(0.1, abs=0.01)
    again = (actions[1:] == 0)[actions[:-1] == 0].mean()
    assert again == pytest.approx(repeat + (1 - repeat) * 0.1, abs=0.02)


def test_a_held_action_gives_way_when_it_becomes_illegal():
    rng = np.random.default_rng(0)
    exploration, envs = EpsilonGreedy(50, 0.9, rng), np.arange(50)
    for _ in range(50):
        masks = rng.permuted(np.tile([True, True, False, False], (50, 1)), axis=1)
        actions = exploration.actions(rng.random((50, 4)), masks, np.zeros(50, bool), 0.5)
        assert masks[envs, actions].all()


def test_stochastic_play_is_epsilon_greedy_among_the_legal_actions():
    policy = agent_on("dqn", "Acrobot-v1").policy
    constant(policy.networks, 0, [1, 2, 6])
    policy = policy.conditioned(np.tile([True, True, False], (20_000, 1)))
    observations, expected = np.zeros((20_000, 6)), [0.025, 0.975, 0]
    assert policy.probabilities(observations)[0] == pytest.approx(expected)
    counts = np.bincount(policy.act(observations, False), minlength=3)
    assert counts / 20_000 == pytest.approx(expected, abs=0.006)


def test_the_canonical_policy_is_symmetric():
    agent = agent_on("dqn", "snake", 32, mirror="canonical")
    for _ in range(5):
        agent.iterate(0)
    mirror, observations = agent.setup.mirror, agent.setup.env.observation
    plain, mirrored = map(agent.policy.scores, (observations, mirror.observations(observations)))
    assert mirrored[:, ::-1] == pytest.approx(plain, abs=1e-6)


def test_augmenting_mirrors_discrete_actions_and_their_masks():
    masks, vectors = torch.tensor([[True, True, False]] * 2), torch.ones(2, 1)
    rows = {"vector": vectors, "next vector": vectors, "actions": torch.zeros(2, 1).long()}
    rows |= {"action_masks": masks, "next action_masks": masks}
    batch = half_mirrored(rows, zoo.Mirror(observation_signs=[-1], action_order=[2, 1, 0]))
    assert batch["actions"].tolist() == [[2], [0]]
    assert batch["next action_masks"].tolist() == [[False, True, True], [True, True, False]]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "compiled"])
@pytest.mark.parametrize(("env", "buffer"), [("tasks:Nim", "replay"), ("snake", "prioritized")])
def test_it_resumes_exactly(stop_at, env, buffer, backend):
    settings = SMALL | {"run.backend": backend, "agent.buffer": buffer}
    assert resumes_exactly(stop_at, "dqn", env, 400, settings | {"agent.exploration_repeat": 0.5})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (toys.cue("Box"), {"agent.buffer": "prioritized"}),
        (toys.cue("Discrete"), {"agent.optimizer": "muon", "agent.hidden": [32, 32]}),
        (toys.cue("Tuple"), {"agent.dueling": False, "agent.double": False}),
        (toys.cue("small image"), {"agent.learning_rate": 1e-3}),
    ],
)
def test_it_learns_a_cue(env, settings):
    """The best single action, whatever the cue, pays 0.5."""
    run = zoo.train("dqn", env, steps=4000, settings=SMALL | settings, progress=False)
    assert mean(run["score"]) > 0.9


@pytest.mark.slow
def test_it_keeps_to_masks_on_actions_that_start_above_0():
    """The env raises an error at an illegal action."""
    run = zoo.train("dqn", partial(tasks.Gate, start=3), steps=2000, settings=SMALL, progress=False)
    assert run["status"] == "finished"


@pytest.mark.slow
def test_it_learns_nim_from_self_play():
    run = zoo.train("dqn", "tasks:Nim", steps="30k", progress=False)
    assert mean(run["score"], "win") > 0.9


@pytest.mark.slow
def test_it_learns_snake():
    """Random play reaches a length of about 3."""
    assert mean(zoo.train("dqn", "snake", steps="400k", progress=False)["score"], "length") > 12


@pytest.mark.slow
def test_the_fallback_for_boards_opens_minigrids_door():
    """Only reaching the goal pays, and the shortest way about 0.96."""
    settings = {"env.wrappers": "minigrid.wrappers:ImgObsWrapper", "run.evaluations": 1}
    env = "minigrid:MiniGrid-DoorKey-5x5-v0"
    run = zoo.train("dqn", env, steps="80k", settings=settings, progress=False)
    assert mean(run["score"]) > 0.8


@pytest.mark.parametrize(("epsilon", "chances"), [(0.3, [0.1, 0.1, 0.8]), (0, [0, 0, 1])])
def test_stochastic_play_is_random_as_often_as_the_policy_was_built_to(epsilon, chances):
    policy = agent_on("dqn", "Acrobot-v1", sampling_eps=epsilon).policy
    constant(policy.networks, 10, [1, 2, 6])
    np.testing.assert_allclose(policy.probabilities(np.zeros((1, 6))), [chances])
    actions = policy.act(np.zeros((4000, 6)), deterministic=False)
    np.testing.assert_allclose(np.bincount(actions, minlength=3) / 4000, chances, atol=0.03)


def test_a_policy_that_builds_its_own_network_can_sample():
    class Own(DQNPolicy):
        def build(self, arch):
            self.networks = QNetwork(self.inputs.shapes, self.size, arch)

    with zoo.make("Acrobot-v1") as env:
        policy = Own(env.observation_space, env.action_space, sampling_eps=0.3)
    constant(policy.networks, 10, [1, 2, 6])
    np.testing.assert_allclose(policy.probabilities(np.zeros((1, 6))), [[0.1, 0.1, 0.8]])


def test_each_pixel_can_be_standardised():
    """A pixel is black in one of the cue's images and white in the other."""
    agent = agent_on("dqn", toys.cue("small image"), 64, normalize_pictures=True)
    for _ in range(8):
        agent.iterate(0)
    pixels = agent.policy.inputs(agent.buffer.sample(256))["grid0"]
    np.testing.assert_allclose(pixels.abs(), 1, atol=0.15)


def test_a_teams_absent_players_stay_out_of_the_normaliser():
    agent = agent_on("dqn", "tasks:Crowd", 4, normalize_observations=True)
    for _ in range(20):
        agent.iterate(0)
    assert agent.policy.inputs.moments.count == len(agent.buffer) == agent.setup.env.steps < 240
