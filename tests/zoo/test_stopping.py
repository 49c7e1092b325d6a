"""A run stops promptly even if its env is slow. Waiting for these envs would take hours."""

import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import habits
import zoo
from runs import outcome
from zoo.cli.training import _show
from zoo.policies.weights import Weights
from zoo.storage.metrics_log import read_metrics
from zoo.training import loop
from zoo.training.signals import Stop

SMALL = {"run.envs": 1, "agent.n_steps": 8, "run.eval_episodes": 1, "run.evaluations": 2}
HOURS = 10_000


@pytest.fixture(autouse=True)
def _short_grace(monkeypatch):
    monkeypatch.setattr(loop, "GRACE", 1.0)
    monkeypatch.setattr(loop, "SLOW", 0.1)


@pytest.mark.slow
def test_a_long_rollout_ends_early_and_its_steps_are_kept(monkeypatch):
    monkeypatch.setattr(loop, "GRACE", HOURS)
    settings = SMALL | {"agent.n_steps": 65_536, "run.evaluations": 0}
    env = partial(habits.Sleepy, 0.1)
    first = zoo.train("ppo", env, time=0.3, out="run", settings=settings)
    second = zoo.resume("run", time=0.3, env=env)
    assert first["status"] == second["status"] == "out of time"
    assert 0 < first["steps"] < second["steps"] < 65_536


@pytest.mark.slow
def test_a_step_that_hangs_is_abandoned_at_the_time_limit(caplog):
    hanging, settings = partial(habits.Sleepy, HOURS, after=60), SMALL | {"run.evaluations": 0}
    settings |= {"run.episodes_per_point": 1, "agent.n_steps": 64}
    result = zoo.train("a2c", hanging, steps=64, time=0.1, out="run", settings=settings)
    assert (result["status"], result["steps"], read_metrics(Path("run"))) == ("out of time", 0, [])
    assert "is back at its checkpoint from step 0" in caplog.text
    assert zoo.resume("run", env=habits.Walk)["steps"] == 64


class Hangs(habits.Walk):
    """An env with snapshots. While it is `armed`, an evaluation raises Ctrl-C and hangs."""

    armed = False

    def step(self, action):
        if self.armed and self.evaluated:
            signal.raise_signal(signal.SIGINT)
            time.sleep(HOURS)
        return super().step(action)

    def snapshot(self):
        self.evaluated = False  # only the envs of training are ever saved
        return self.place

    def restore(self, snapshot):
        self.place = snapshot
        return self.observation()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.evaluated = seed > 100  # planning tries a few steps with small seeds
        return super().reset(seed=seed)


@pytest.mark.slow
@pytest.mark.parametrize("evaluations", [1, 2], ids=["the last", "one halfway"])
def test_an_abandoned_evaluation_is_repeated_on_resuming(monkeypatch, evaluations):
    settings = SMALL | {"run.evaluations": evaluations}
    zoo.train("a2c", Hangs, steps=32, out="whole", settings=settings)
    with monkeypatch.context() as patch:
        patch.setattr(Hangs, "armed", True)
        with pytest.raises(KeyboardInterrupt) as stop:
            zoo.train("a2c", Hangs, steps=32, out="broken", settings=settings)
    result = stop.value.result
    assert (result["status"], result["steps"]) == ("interrupted", 32 // evaluations)
    assert zoo.resume("broken", env=Hangs)["status"] == "finished"
    assert outcome("broken") == outcome("whole")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [False, True])
def test_ctrl_c_gets_through_an_env_that_hangs(process, workers):
    settings = f"env.seconds={HOURS}", "env.after=60", "run.envs=1", f"run.workers={workers}"
    flags = [word for each in settings for word in ("--set", each)]
    child = process("train", "a2c", "habits:Sleepy", "--out", "run", *flags)
    assert "Training a2c" in child.stderr.readline()
    child.send_signal(signal.SIGINT)
    out, _ = child.communicate()
    assert (child.returncode, "zoo resume run" in out) == (130, True)


@pytest.mark.slow
def test_an_env_that_swallows_every_exception_does_not_hold_up_an_evaluation():
    class Stubborn(habits.Walk):
        def step(self, action):
            with suppress(BaseException):
                time.sleep(0.05)
            return self.observation(), 0.0, False, False, {}

    result = zoo.train("a2c", Stubborn, steps=8, time=0.1, settings=SMALL)
    assert (result["status"], result["score"]) == ("out of time", None)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it has no process groups")
@pytest.mark.parametrize(
    ("env", "workers", "name"),
    [
        ("Saved", True, "SIGTERM"),
        ("Saved", True, "SIGHUP"),
        ("WithSimulator", True, "SIGTERM"),
        ("WithSimulator", False, "SIGTERM"),
        ("WithSimulator", False, "SIGINT"),
    ],
)
def test_a_signal_to_the_whole_process_group_saves_the_run(process, env, workers, name):
    flags = "--steps=100M", "--set=run.envs=2", f"--set=run.workers={workers}", "--out=run"
    flags += "--set=run.episodes_per_point=1", "--checkpoint-every=1h", "--json"
    child = process("train", "a2c", f"copies:{env}", *flags, start_new_session=True)
    while not (Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size):
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.05)
    number = getattr(signal, name)
    if name != "SIGINT":
        child.send_signal(number)  # as `timeout` does, before it signals the group
        time.sleep(0.001)
    os.killpg(child.pid, number)
    _, errors = child.communicate()
    assert child.returncode == 128 + number, errors
    saved = Weights.read(Path("run/last.safetensors")).steps
    assert 0 < saved < zoo.resume("run", imports="copies", callback=lambda row: False)["steps"]


def test_only_a_second_ctrl_c_cuts_saving_short():
    with Stop() as stop:
        for number in signal.SIGTERM, signal.SIGTERM, signal.SIGINT:
            signal.raise_signal(number)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert stop.signal == signal.SIGTERM


class SlowToScore(habits.Walk):
    """While it `hangs`, it does so in a seeded reset, with which each evaluation starts."""

    hangs = False

    def reset(self, *, seed=None, options=None):
        if seed is not None and self.hangs:
            time.sleep(HOURS)
        return super().reset(seed=seed)


@pytest.mark.slow
def test_a_run_with_no_closing_score_gives_the_cause_and_its_last_evaluation(monkeypatch, capsys):
    def arm(row):
        if row["kind"] == "evaluation":
            monkeypatch.setattr(SlowToScore, "hangs", True)

    settings = SMALL | {"run.eval_envs": 1, "run.evaluations": 10**6}
    result = zoo.train("a2c", SlowToScore, steps="1M", time=2, settings=settings, callback=arm)
    _show(result)
    output = capsys.readouterr().out
    assert "as its episodes would not have ended within 1 s of the time limit" in output
    assert "The last evaluation, at step 8, had a mean return of 4 over 1 episode" in output

    unscored = zoo.train("a2c", habits.Walk, steps=8, settings=SMALL | {"run.evaluations": 0})
    assert unscored["why_no_score"] == "run.evaluations is 0"
