"""Each agent on a GPU, where there is one."""

from functools import partial

import pytest
import torch

import toys
import zoo
from runs import brief_run, outcome
from zoo.plugins.registry import registry

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

REPLAY = {"agent.learning_starts": 64, "agent.batch_size": 32, "run.pool_every": 200}
ATARI = {"env.time_limit": 30, "run.snapshots": True, "agent.n_steps": 16}
RUNS = [
    ("a2c", "snake", {"env.size": 5, "agent.mirror": "canonical"}),
    ("a2c", "snake", {"env.size": 5, "env.observation": "board", "agent.optimizer": "rmsprop"}),
    ("ppo", "soccer", {"agent.mirror": "augment", "run.pool_every": 200}),
    ("lider", "snake", {"env.size": 5, "agent.refreshers": 1, "agent.sil_batch_size": 32}),
    ("lider", "atari/pong", ATARI | {"agent.refreshers": 1, "agent.sil_batch_size": 32}),
    ("ppo", "atari/pong", ATARI),
    ("ddpg", "soccer", REPLAY),
    ("td3", "soccer", REPLAY | {"agent.buffer": "prioritized", "agent.mirror": "augment"}),
    ("sac", "soccer", REPLAY),
    ("dqn", "snake", REPLAY | {"env.size": 5, "agent.mirror": "augment"}),
]


@pytest.mark.parametrize("agent", [entry.name for entry in registry().entries("agent")])
def test_each_agent_resumes_exactly_and_moves_between_devices(agent, stop_at):
    env, options = brief_run(agent, "cuda")
    resume = partial(zoo.resume, env=env, data=options["data"])
    zoo.train(agent, env, out="whole", **options)
    with stop_at(40):
        assert zoo.train(agent, env, out="broken", time="1h", **options)["steps"] < 96
    resume("broken")
    assert outcome("broken") == outcome("whole")
    assert resume("whole", steps=192, device="cpu")["steps"] == 192
    assert resume("whole", steps=288, device="cuda")["steps"] == 288


@pytest.mark.parametrize(("agent", "env", "settings"), RUNS)
def test_a_run_resumes_exactly_and_continues_on_the_cpu(agent, env, settings, stop_at):
    settings = {"run.envs": 4, "run.evaluations": 2, "run.eval_episodes": 2, **settings}
    train = partial(zoo.train, agent, env, steps=1024, settings=settings, device="cuda")
    train(out="whole")
    with stop_at(500):
        assert train(out="broken", time="1h")["steps"] < 1024
    zoo.resume("broken")
    assert outcome("broken") == outcome("whole")
    assert zoo.resume("whole", steps=2048, device="cpu")["steps"] == 2048


@pytest.mark.parametrize(
    ("agent", "env", "steps", "least"),
    [
        ("a2c", "CartPole-v1", None, 120),
        ("ppo", "CartPole-v1", "40k", 120),
        ("sb3-ppo", "CartPole-v1", "40k", 120),
        ("ddpg", "Pendulum-v1", None, -250),
        ("a2c", toys.cue("Dict"), "8k", 0.9),
    ],
)
def test_an_agent_learns_on_the_gpu_and_plays_on_the_cpu(agent, env, steps, least):
    run = zoo.train(agent, env, steps=steps, device="cuda")["run"]
    assert zoo.evaluate(env, run, episodes=32)["metrics"]["return"]["mean"] > least


@pytest.mark.parametrize("agent", ["sb3-sac", "sb3-td3"])
def test_sb3s_off_policy_agents_resume(agent):
    run = zoo.train(agent, "Pendulum-v1", steps=200, device="cuda")["run"]
    assert zoo.resume(run, steps=300)["steps"] == 300
