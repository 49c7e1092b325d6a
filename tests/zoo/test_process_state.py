"""zoo leaves its caller's generators, switches, threads and memory as it found them."""

import gc
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import torch

import habits
import zoo
from runs import outcome, quick
from zoo import process_state
from zoo.process_state import flushes_denormals

SAC = {"agent.hidden": [8], "agent.learning_starts": 16, "agent.batch_size": 8}


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)


def draws():
    return random.random(), np.random.rand(), torch.rand(()).item()  # noqa: NPY002


def fail(run):
    with pytest.raises(zoo.ZooError):
        quick("a2c", habits.BreaksLate, 4096, settings={"env.steps": 100})


CALLS = {
    "train": lambda run: quick("a2c", habits.GlobalRandomness, 32),
    "train with SB3": lambda run: quick("sb3-a2c", "CartPole-v1", 32),
    "a dry run": lambda run: zoo.train("a2c", "snake", dry_run=True),
    "a failed run": fail,
    "load": lambda run: zoo.load(run),
    "evaluate": lambda run: zoo.evaluate("snake", run, episodes=2),
    "rollouts": lambda run: zoo.rollouts("snake", run, episodes=2),
    "play": lambda run: zoo.play("snake", run, record="game.gif", max_steps=2),
    "export": lambda run: zoo.export(run, "shared", episodes=2),
    "report": lambda run: zoo.report(run, out="report.html"),
    "tournament": lambda run: zoo.tournament("soccer", ["ddpg-soccer", "weak"], episodes=2),
    "a sweep's plan": lambda run: zoo.sweep("a2c", "snake", out="sweep", dry_run=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_the_callers_generators_go_on_as_if_zoo_had_not_run(call, small_run):
    seed_all(1)
    expected = draws()
    seed_all(1)
    threads = set(threading.enumerate())
    CALLS[call](small_run)
    assert draws() == expected
    assert set(threading.enumerate()) <= threads


def test_loading_an_opponent_draws_nothing_from_torch():
    before = torch.get_rng_state()
    zoo.make("soccer", opponent="ddpg-soccer")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_torch_is_left_unseeded_if_zoo_is_the_first_to_import_it():
    script = "import zoo; zoo.load('ppo-cartpole'); zoo.train('a2c', 'snake', dry_run=True); "
    script += "import torch; print(torch.initial_seed())"
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first != second


def test_the_callers_switches_neither_change_nor_change_the_run():
    def switches():
        cudnn = torch.backends.cudnn
        return (
            *(flushes_denormals(), torch.get_num_threads(), torch.get_default_dtype()),
            *(torch.is_grad_enabled(), cudnn.benchmark, cudnn.deterministic),
        )

    quick("a2c", "snake", 64, "plain", settings={"run.backend": "torch"})
    with process_state.preserved(), torch.no_grad():
        torch.set_flush_denormal(True)
        torch.set_num_threads(2)
        torch.set_default_dtype(torch.float64)
        torch.backends.cudnn.benchmark = True
        before = switches()
        quick("a2c", "snake", 64, "switched", settings={"run.backend": "torch"})
        assert switches() == before
    assert outcome("switched") == outcome("plain")


def test_a_callback_draws_from_the_callers_generators():
    seen = []
    seed_all(2)
    quick("a2c", habits.GlobalRandomness, 64, "with", callback=lambda row: seen.append(draws()))
    seen.append(draws())
    seed_all(2)
    assert len(seen) > 2
    assert seen == [draws() for _ in seen]
    quick("a2c", habits.GlobalRandomness, 64, "without")
    assert outcome("with") == outcome("without")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("sac", "Pendulum-v1", SAC),
        ("sac", "Pendulum-v1", SAC | {"run.backend": "torch"}),
        ("a2c", habits.GlobalRandomness, {}),
    ],
)
def test_runs_in_threads_give_the_serial_result(agent, env, settings, monkeypatch):
    monkeypatch.setattr(process_state, "TURN", 0)
    quick(agent, env, 400, "serial", settings=settings)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(quick, agent, env, 400, out, settings=settings) for out in "ab"]
        while not all(job.done() for job in jobs):
            pool.submit(zoo.load, "ppo-cartpole").result()
    assert [outcome(job.result()["run"]) for job in jobs] == [outcome("serial")] * 2


def test_an_env_may_wait_for_zoo_in_another_thread(monkeypatch, small_run):
    monkeypatch.setattr(process_state, "STUCK", 0.05)

    def make():
        with ThreadPoolExecutor(1) as helper:
            helper.submit(zoo.load, small_run).result(timeout=60)
        return gymnasium.make("CartPole-v1")

    assert zoo.evaluate(make, "random", episodes=2)["episodes"] == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    has_turn, is_done = threading.Event(), threading.Event()

    def hold():
        with process_state.preserved():
            has_turn.set()
            is_done.wait()

    threading.Thread(target=hold).start()
    has_turn.wait()
    child = multiprocessing.get_context("fork").Process(target=process_state.preserved().__enter__)
    child.start()
    child.join(60)
    is_done.set()
    child.kill()
    assert child.exitcode == 0


def test_a_callback_may_wait_for_zoo_in_another_thread():
    def callback(row):
        with ThreadPoolExecutor(1) as pool:
            return not pool.submit(zoo.evaluate, "CartPole-v1", episodes=1).result()

    assert quick("a2c", "snake", 4096, callback=callback)["status"] == "stopped"


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_a_finished_runs_buffer_is_freed(backend):
    buffers = []

    class Watched(zoo.lookup("agent", "dqn")):
        def __init__(self, setup, settings):
            super().__init__(setup, settings)
            buffers.append(weakref.ref(self.buffer))

    gc.disable()
    try:
        for _ in range(3):
            quick(Watched, "CartPole-v1", 32, settings={"run.backend": backend})
            assert [each() for each in buffers] == [None] * len(buffers)
    finally:
        gc.enable()


def test_a_seed_repeats_a_loaded_policys_sampled_actions():
    def sampled(policy):
        return policy.predict(np.zeros((64, 4)), deterministic=False)[0].tolist()

    run = quick("a2c", "CartPole-v1", 16)["run"]
    first, again, other = (zoo.load(run, seed=seed) for seed in (3, 3, 4))
    zoo.evaluate("CartPole-v1", again, episodes=1, deterministic=False)
    zoo.rollouts("CartPole-v1", again, episodes=1)
    assert sampled(first) == sampled(again) != sampled(other)
    with pytest.raises(zoo.ZooError, match="seed"):
        zoo.load("ppo-cartpole", seed=-1)
