"""Recurrent policies: their layers, their state in rollouts, and `predict`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3.common.evaluation import evaluate_policy

import tasks
import zoo
import zoo.testing
import zoo_sb3
from runs import agent_on, logged, mean, quick, resumes_exactly
from zoo.nn import Recurrent

MAZE = "tasks:TMaze"
CELLS = pytest.mark.parametrize("cell", ["lstm", "gru"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = {"agent.recurrent": "LSTM", "env.length": 4, "agent.n_steps": 16, "run.envs": 16}
    settings |= {"agent.batch_size": 64, "agent.hidden": [16], "run.eval_episodes": 20}
    return quick("ppo", MAZE, 8000, tmp_path_factory.mktemp("maze") / "run", settings=settings)[
        "run"
    ]


@CELLS
def test_a_pass_over_sequences_equals_single_steps_and_gradients_stop_at_their_starts(cell):
    torch.manual_seed(0)
    layer, inputs = Recurrent(cell, 3, 4), torch.randn(6, 3, requires_grad=True)
    states, starts = torch.randn(6, layer.state_size), torch.tensor([1, 0, 0, 1, 1, 0]).bool()
    outputs, state = layer(inputs, states, starts), None
    for row in range(6):
        state = layer.step(inputs[row, None], states[row, None] if starts[row] else state)
        torch.testing.assert_close(outputs[row], state[0, :4])
    (outputs[2].sum() + outputs[5].sum()).backward()
    assert inputs.grad.any(1).tolist() == [True, True, True, False, True, True]


@CELLS
@pytest.mark.parametrize("shared", [False, True])
def test_an_update_sees_what_the_rollout_saw(cell, shared):
    env = {"length": 5, "time_limit": 3}
    agent = agent_on("ppo", MAZE, 2, env, recurrent=cell, shared_trunk=shared, n_steps=7)
    agent.collect(0)
    rollout = agent.collect(0)  # it starts one step into an episode
    states = rollout.as_array(rollout.observations["state"])
    assert states[:, 0].any(1).tolist() == [True, True, False, True, True, False, True]

    agent.store(
        agent.rows(rollout, 0) | {"old": rollout.outputs, "values": rollout.values}, rollout
    )
    batch = agent.sample(1)
    assert batch["starts"].tolist() == [True, False, True, False, False, True, False]
    outputs, values = agent.policy.network(batch)
    torch.testing.assert_close(outputs, batch["old"])
    torch.testing.assert_close(values, batch["values"])


def test_a_truncation_bootstraps_with_the_state_of_its_own_episode():
    cut, whole = (
        agent_on("a2c", MAZE, 1, {"time_limit": limit}, recurrent="gru", n_steps=4).collect(0)
        for limit in (3, 9)
    )
    assert cut.truncated.ravel().tolist() == [False, False, True, False]
    assert cut.next_values[2, 0] == pytest.approx(whole.values[3].item())
    assert cut.values[3].item() != pytest.approx(whole.values[3].item())


@pytest.mark.slow
def test_ppo_remembers_the_cue_wherever_it_plays(trained):
    assert mean(zoo.evaluate(MAZE, trained)) == 1
    assert mean(zoo.evaluate(MAZE, trained, head="epsilon:0")) == 1
    assert mean(zoo.play(MAZE, trained, record="a.gif", episodes=8)) == 1
    assert zoo.rollouts(MAZE, trained, episodes=40).rewards.sum() == 40
    assert abs(logged(trained, "update")[0]["metrics"]["approx_kl"]) < 0.1


@pytest.mark.slow
def test_a2c_learns_with_a_gru():
    settings = {"agent.recurrent": "gru", "env.length": 4, "run.envs": 16, "run.eval_episodes": 20}
    assert mean(quick("a2c", MAZE, 30_000, settings=settings)["score"]) == 1


def test_sb3s_evaluate_policy_carries_the_state(trained):
    policy, env = zoo.load(trained), zoo_sb3.make_vec_env(MAZE, 3, seed=0, length=4)
    for model in (policy, zoo_sb3.as_base_policy(policy)):
        assert evaluate_policy(model, env, 30) == (1, 0)
    with pytest.raises(zoo.ZooError, match="Call `predict`"):
        policy.act(np.zeros((1, 2)), True)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "cell"), [("a2c", "lstm"), ("ppo", "gru")])
def test_a_recurrent_run_resumes_exactly_in_mid_episode(stop_at, agent, cell):
    settings = {"agent.recurrent": cell, "agent.n_steps": 6, "env.length": 7}
    assert resumes_exactly(stop_at, agent, MAZE, 240, settings)


def test_memory_and_masks_work_together():
    settings = {"agent.recurrent": "lstm", "agent.n_steps": 8, "agent.batch_size": 16}
    assert quick("ppo", "tasks:Gate", 128, settings=settings)["score"]["episodes"] >= 4


def test_a_plugins_policy_can_be_stateful():
    class Rememberer(zoo.Policy):
        recurrent_size = 1

        def update_recurrent_state(self, observations, state):
            return state + observations[:, :1]

        def act(self, observations, deterministic):
            return (self.recurrent_state[:, 0] > 0).astype(int)

    env = tasks.TMaze()
    assert mean(zoo.evaluate(MAZE, Rememberer(env.observation_space, env.action_space))) == 1


@pytest.mark.parametrize("agent", ["sil", "lider", "ddpg", "sb3-ppo"])
def test_an_agent_without_memory_is_refused_with_those_that_have_it(command, agent):
    words = (
        "train",
        agent,
        "Pendulum-v1" if agent == "ddpg" else "snake",
        "--set=agent.recurrent=gru",
    )
    assert "cannot use agent.recurrent. These can: a2c, ppo" in command(*words, code=2)
    assert not list(Path().iterdir())


def test_weights_without_memory_cannot_start_a_recurrent_run():
    with pytest.raises(zoo.ZooError, match=r"need agent\.recurrent=None"):
        quick("ppo", "CartPole-v1", 8, weights="ppo-cartpole", settings={"agent.recurrent": "gru"})


@pytest.mark.slow
def test_a_recurrent_agent_passes_the_check():
    zoo.testing.check("ppo", settings={"agent.recurrent": "lstm", "agent.n_steps": 8})
