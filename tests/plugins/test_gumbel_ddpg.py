"""DDPG and TD3 on Discrete actions."""

from functools import partial

import numpy as np
import pytest
import torch

import tasks
import toys
import zoo
from runs import agent_on, mean, resumes_exactly
from zoo import rl

SMALL = {"run.envs": 8, "agent.hidden": [32], "agent.batch_size": 32, "agent.learning_starts": 64}
SMALL |= {"run.evaluations": 1}


def test_gumbel_softmax_is_one_hot_with_the_gradient_of_softmax():
    logits = torch.zeros(1, 2, requires_grad=True)
    sample = rl.gumbel_softmax(logits, torch.tensor([[0, np.log(3)]]))  # softmax gives 1/4 and 3/4
    sample[0, 0].backward()
    assert sample.tolist() == [[0, 1]]
    assert logits.grad[0].tolist() == pytest.approx([3 / 16, -3 / 16])


def test_its_samples_follow_the_softmax_of_the_legal_logits():
    torch.manual_seed(0)
    logits = torch.tensor([1.0, 3, 9]).log().expand(20_000, 3)
    logits = rl.masked(logits, torch.tensor([True, True, False]))
    frequencies = rl.gumbel_softmax(logits, rl.gumbel_noise(logits)).mean(0)
    assert frequencies.tolist() == pytest.approx([0.25, 0.75, 0], abs=0.01)
    assert frequencies[2] == 0


def give(network, *outputs):
    torch.nn.init.zeros_(network.head.weight)
    network.head.bias.data = torch.tensor(outputs)


def test_the_target_is_the_lower_value_of_the_target_actors_best_legal_action():
    agent = agent_on("td3", "Acrobot-v1", 1, target_policy_noise=0)
    target = agent.targets.network
    give(target.actor, 2.0, 1, 0)
    give(target.critics[0], 10.0, 4, 99)
    give(target.critics[1], 8.0, 6, 99)
    masks = torch.tensor([[True, True, True], [False, True, True]])
    observations, halves = {"vector": torch.zeros(2, 6)}, torch.full((2,), 0.5)
    batch = rl.Transitions({}, None, torch.ones(2), halves, observations, None, masks)
    assert agent.q_target(batch).tolist() == [5, 3]


def test_the_actor_moves_to_the_best_legal_action_and_leaves_an_illegal_one_alone():
    agent = agent_on("ddpg", "Acrobot-v1", 1, saturation_coef=0)
    networks = agent.policy.networks
    give(networks.critics[0], 1.0, 2, 99)
    masks = torch.tensor([[True, True, False]] * 8)
    batch = rl.Transitions({"vector": torch.zeros(8, 6)}, None, None, None, {}, masks)
    agent.actor_loss(batch).backward()
    assert networks.actor.head.bias.grad.sign().tolist() == [1, -1, 0]


def test_the_greedy_action_is_the_best_legal_one():
    agent = agent_on("ddpg", "Acrobot-v1", 1)
    give(agent.policy.networks.actor, 3.0, 1, 2)
    masks = torch.tensor([[True, True, True], [False, True, True]])
    observations = {"vector": torch.zeros(2, 6), "action_masks": masks}
    assert agent.greedy_actions(observations).tolist() == [0, 2]


def test_the_canonical_policy_is_exactly_symmetric():
    agent = agent_on("ddpg", "snake", 32, mirror="canonical")
    for _ in range(5):
        agent.iterate(0)
    mirror, observations = agent.setup.mirror, agent.setup.env.observation
    both = observations, mirror.observations(observations)
    plain, mirrored = map(agent.policy.probabilities, both)
    assert mirrored[:, ::-1] == pytest.approx(plain, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "more"),
    [("td3", "tasks:Nim", {}), ("ddpg", "snake", {"agent.mirror": "augment"})],
)
def test_it_resumes_exactly(stop_at, agent, env, more):
    assert resumes_exactly(stop_at, agent, env, 400, SMALL | more)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "observations", "more"),
    [("ddpg", "Box", {"agent.buffer": "prioritized"}), ("td3", "Tuple", {})],
)
def test_it_learns_a_cue(agent, observations, more):
    """The best single action, whatever the cue, pays 0.5."""
    run = zoo.train(agent, toys.cue(observations), steps=5000, settings=SMALL | more)
    assert mean(run["score"]) > 0.9


@pytest.mark.slow
def test_it_keeps_to_masks_on_actions_that_start_above_0():
    """The env raises an error at an illegal action."""
    run = zoo.train("td3", partial(tasks.Gate, start=3), steps=1000, settings=SMALL)
    assert run["status"] == "finished"


@pytest.mark.slow
def test_it_learns_nim_from_self_play():
    assert mean(zoo.train("ddpg", "tasks:Nim", steps="30k")["score"], "win") > 0.9
