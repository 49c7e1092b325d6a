"""A user's own Gymnasium vector env, in each autoreset mode and array library."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tasks
import zoo
import zoo.testing
from runs import agent_on, mean, quick
from vector_envs import Counters, Digits, digits

MODES = [mode.value for mode in AutoresetMode]
FAST = {"agent.n_steps": 8, "agent.learning_rate": 0.01, "agent.hidden": [16], "agent.gamma": 0}


class Right(zoo.Policy):
    def __init__(self):
        super().__init__(Digits.observation_space, Digits.action_space)

    def act(self, observations, deterministic):
        return observations[:, 0].astype(int)


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_the_episodes_of_single_envs(mode):
    settings = {"env.mode": mode}
    expected = zoo.rollouts(Digits, Right(), episodes=16)
    data = zoo.rollouts(digits, Right(), episodes=16, settings=settings)
    for column in "observations", "actions", "rewards", "terminations", "lengths":
        np.testing.assert_array_equal(getattr(data, column), getattr(expected, column))
    result = zoo.evaluate(digits, Right(), episodes=600, settings=settings)
    assert mean(result) == mean(result, "steps") == pytest.approx(3, abs=0.15)
    assert mean(result, "is_success") == pytest.approx(1 / 3, abs=0.07)


@pytest.mark.parametrize("mode", MODES)
def test_a_step_that_only_resets_is_neither_learned_from_nor_counted(mode):
    agent = agent_on("a2c", digits, 3, {"mode": mode}, n_steps=20)
    batches, loss = [], agent.loss
    agent.loss = lambda batch, *rest: batches.append(batch) or loss(batch, *rest)
    agent.iterate(0)
    seen = batches[0]["vector"]
    assert (seen[:, 2] < seen[:, 1]).all()
    assert (agent.setup.env.steps < 55) == (mode == "NextStep")

    agent = agent_on("dqn", digits, 3, {"mode": mode}, learning_starts=999)
    for _ in range(30):
        agent.iterate(0)
    rows = agent.buffer.rows_at(torch.arange(len(agent.buffer)))
    assert len(agent.buffer) == agent.setup.env.steps
    assert (rows["next vector"][:, 2] == rows["vector"][:, 2] + 1).all()
    is_last, length = rows["next vector"][:, 2] == rows["vector"][:, 1], rows["vector"][:, 1]
    assert ((rows["discounts"] == 0) == (is_last & (length != 3))).all()


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("more", [{}, {"agent.recurrent": "gru", "env.frame_stack": 2}])
def test_ppo_learns_in_every_mode_and_resumes(mode, more):
    env = "vector_envs:digits"
    result = quick("ppo", env, 3000, settings=FAST | more | {"env.mode": mode})
    assert mean(result["score"]) == mean(result["score"], "steps")
    assert zoo.resume(result["run"], env=env, steps=3200, progress=False)["steps"] >= 3200


@pytest.mark.parametrize("tensors", [False, True])
def test_a_class_needs_no_mode_and_no_partial_reset(tensors):
    settings = {"env.tensors": tensors}
    assert mean(zoo.evaluate(Counters, "random", episodes=4, settings=settings)) == 4.5
    limited = zoo.evaluate(Counters, "random", episodes=4, max_steps=4, settings=settings)
    assert mean(limited) == mean(limited, "steps") == (3 + 4 + 4 + 4) / 4
    assert mean(zoo.play(Counters, "random", record="a.gif", episodes=2, settings=settings)) == 3


def test_a_time_limit_holds_in_each_episode_of_a_batch_that_only_resets_all():
    agent = agent_on("dqn", Counters, 4, {"time_limit": 4}, learning_starts=999)
    episodes = []
    agent.setup.env.on_episodes = lambda envs, rows: episodes.extend(np.c_[envs, rows[:, :2]])
    for _ in range(40):
        agent.iterate(0)
    assert len(episodes) > 16
    assert all(total == steps == min(env + 3, 4) for env, total, steps in episodes)


def test_jax_arrays_go_in_and_out():
    numpy = pytest.importorskip("jax.numpy")

    class InJax(Counters):
        def out(self, *arrays):
            return [numpy.asarray(each) for each in arrays]

        def step(self, actions):
            assert isinstance(actions, numpy.ndarray)
            return super().step(np.asarray(actions))

    assert mean(zoo.evaluate(InJax, "random", episodes=4)) == 4.5


def test_masks_are_found_and_an_idle_row_needs_none():
    def gates(num_envs):
        return SyncVectorEnv([lambda: tasks.Gate(by="info")] * num_envs)

    assert mean(zoo.evaluate(gates, "random", episodes=400)) == pytest.approx(7.5, abs=0.4)


@pytest.mark.filterwarnings("ignore:.*missing AutoresetMode")
def test_an_ids_vector_entry_point_is_used_with_or_without_a_single_twin(monkeypatch):
    monkeypatch.setattr(
        gymnasium.envs.registration, "registry", registry := dict(gymnasium.registry)
    )
    monkeypatch.setattr(gymnasium, "registry", registry)
    gymnasium.register("Counters-v0", vector_entry_point=Counters)
    gymnasium.register("Twins-v0", Digits, vector_entry_point=digits)
    gymnasium.register("Unlike-v0", Digits, vector_entry_point=Counters)
    assert mean(zoo.evaluate("Counters-v0", "random", episodes=4)) == 4.5
    assert isinstance(zoo.make_vec("Twins-v0", 2).unwrapped, SyncVectorEnv)
    assert not isinstance(zoo.make_vec("Twins-v0", 2, vectorized=False).unwrapped, SyncVectorEnv)
    result = zoo.evaluate("Unlike-v0", Right())
    assert mean(result) == mean(result, "steps") < 4


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("ppo {}:no_size", "an argument called num_envs"),
        ("ppo {}:normalized", "agent.normalize_observations"),
        ("ppo {}:digits --set env.num_envs=4", "Unknown setting"),
        ("ppo {}:digits --set env.wrappers=ClipAction", "are for single envs"),
        ("sb3-ppo {}:digits", "idle. These can: a2c"),
        ("lider {}:digits", "no snapshot()"),
    ],
)
def test_a_mistake_exits_2_before_anything_is_written(command, words, cause):
    assert cause in command("train", *words.format("vector_envs").split(), code=2)
    assert not list(Path().iterdir())


def test_a_batch_that_resets_at_once_and_does_not_say_so_is_an_error():
    with pytest.raises(zoo.ZooError, match=r"declare AutoresetMode\.SAME_STEP"):
        zoo.evaluate(Counters, "random", episodes=4, settings={"env.at_once": True})


@pytest.mark.slow
def test_a_vector_env_passes_the_check_and_exports():
    zoo.testing.check("vector_envs:digits")
    run = quick("a2c", digits, 64)["run"]
    assert zoo.export(run, "policy.pt2", env=digits)["checked"] >= 200


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:EnvPool seeds")
def test_ppo_learns_on_envpool():
    envpool = pytest.importorskip("envpool")

    def pool(num_envs, seed=0):
        return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, seed=seed)

    result = zoo.train("ppo", pool, steps="150k", progress=False)
    assert mean(result["score"]) == mean(result["score"], "steps") > 450


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it signals a process group")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_ends_the_envs_own_processes_loses_no_steps(process, command, number):
    words = "train", "a2c", "vector_envs:in_processes", "--set=run.envs=2", "--out=run"
    child, log = process(*words, "--steps=1M", start_new_session=True), Path("run/metrics.jsonl")
    while child.poll() is None and not (log.exists() and log.stat().st_size):
        time.sleep(0.05)
    os.killpg(child.pid, number)
    output = "".join(child.communicate())
    assert child.returncode == 128 + number, output
    assert command("info", "run", "--json")["steps"] > 1000


def test_a_vector_env_has_to_take_its_number_of_envs():
    class Fixed(gymnasium.vector.SyncVectorEnv):
        def __init__(self):
            super().__init__([lambda: gymnasium.make("CartPole-v1")] * 3)

    with pytest.raises(zoo.ZooError, match="take the argument num_envs"):
        zoo.make_vec(Fixed, 2)
