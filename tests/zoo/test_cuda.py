"""Each agent on a GPU, where there is one."""

import gc
from functools import partial
from pathlib import Path

import pytest
import torch

import toys
import zoo
from device_cases import Greedy, brief_case, each_case
from runs import outcome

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
    ("dqn", "atari/pong", ATARI | REPLAY | {"agent.n_steps": 3, "agent.buffer_size": 2000}),
    ("ppo", "CartPole-v1", {"agent.recurrent": "lstm", "agent.hidden": [128], "agent.n_steps": 32}),
    ("a2c", "CartPole-v1", {"agent.recurrent": "gru", "agent.hidden": [128]}),
]


@each_case
def test_each_agent_resumes_exactly_and_moves_between_devices(case, stop_at):
    agent, env, options = brief_case(case, "cuda")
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


@pytest.mark.parametrize("case", ["lstm", "masks, dqn", "images, sac", "td3bc", "sb3-ppo"])
def test_weights_from_the_gpu_are_exported(case):
    agent, env, options = brief_case(case, "cuda")
    run = zoo.train(agent, env, **options)["run"]
    zoo.export(run, "policy.onnx", env=env)  # which compares the file with the policy
    assert Path("policy.onnx").stat().st_size


def test_a_run_plays_and_resumes_on_a_machine_with_no_gpu(finished, monkeypatch):
    settings = REPLAY | {"run.evaluations": 1, "run.eval_episodes": 2}
    zoo.train("sac", "Pendulum-v1", steps=256, out="run", settings=settings, device="cuda")
    here = zoo.evaluate("Pendulum-v1", "run", episodes=2)["metrics"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert finished("eval", "Pendulum-v1", "--weights=run", "--episodes=2")["metrics"] == here
    assert finished("resume", "run", "--steps=512", "--device=cpu")["steps"] == 512


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("case", ["sac", "sb3-sac"])
def test_the_callers_generator_and_switches_stay_as_they_were(case, device, monkeypatch):
    def switches():
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        return cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32

    agent, env, options = brief_case(case, device)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    torch.cuda.manual_seed(5)
    expected, before = torch.rand(4, device="cuda"), switches()
    torch.cuda.manual_seed(5)
    run = zoo.train(agent, env, **options)["run"]
    zoo.resume(run, env=env, steps=192)
    zoo.evaluate(env, run, episodes=2)
    assert torch.rand(4, device="cuda").equal(expected)
    assert switches() == before


def test_a_run_that_has_ended_holds_no_memory_on_the_gpu():
    def held_after_a_run():
        settings = REPLAY | {"agent.buffer_size": "10M", "run.evaluations": 1}
        zoo.train("td3", "Pendulum-v1", steps=256, settings=settings, device="cuda")
        return torch.cuda.memory_allocated()

    held_after_a_run()  # cuBLAS keeps the workspaces that it takes now
    gc.collect()
    before = torch.cuda.memory_allocated()
    assert held_after_a_run() <= before


def test_a_sweep_finishes_runs_that_do_not_fit_on_the_gpu_together(capfd):
    settings = {"run.device": "cuda", "run.envs": 2, "agent.n_steps": 4, "run.evaluations": 1}
    result = zoo.sweep(
        Greedy, "CartPole-v1", out="out", seeds=4, jobs=4, steps=240, settings=settings
    )
    assert [run["status"] for run in result["runs"]] == ["finished"] * 4
    assert "waits, as the GPU is full" in capfd.readouterr().err
