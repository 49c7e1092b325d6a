"""Envs in worker processes: the same results, and when a run uses them."""

import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import tasks
import zoo
from runs import TAXI, logged, outcome, quick, resumes_exactly
from zoo.envs.config import EnvConfig
from zoo.envs.workers.processes import EnvProcesses
from zoo.training import env_workers

pytestmark = pytest.mark.slow
TWO = {"run.threads": 2}


@pytest.fixture
def _any_env_is_slow(monkeypatch):
    monkeypatch.setattr(env_workers, "SHARE_OF_A_STEP", 1e-12)
    monkeypatch.setattr(env_workers, "SHARE_OF_A_RUN", 1e-12)
    monkeypatch.setattr(env_workers, "SHARE_ON_A_BUSY_CORE", 1e-12)
    monkeypatch.setattr(sys, "argv", ["zoo"])


def test_uneven_shares_play_as_one_process_does_and_a_pool_is_reused():
    def played(build, workers):
        with closing(EnvConfig.of(build).resolve().make_vec(5, workers)) as envs:
            envs.action_space.seed(0)
            trace = [
                envs.reset(seed=3),
                *(envs.step(envs.action_space.sample()) for _ in range(30)),
            ]
            trace.append(envs.reset(options={"reset_mask": np.arange(5) == 3}))
            envs.set_attr("tag", list(range(5)))
            return trace, envs.call("tag")

    with closing(EnvProcesses(2)) as pool:
        first = pool.started(2)
        for name in "Blackjack-v1", TAXI, "CartPole-v1":
            build = lambda name=name: gymnasium.make(name)  # noqa: E731
            assert data_equivalence(played(build, pool), played(build, False), exact=True)
        assert pool.started(2) == first


@pytest.mark.parametrize("env", [TAXI, "CartPole-v1", "tasks:Nim", "tasks:Crowd"])
def test_a_run_is_the_same_with_and_without_workers(env):
    for workers in False, True:
        quick("ppo", env, 600, str(workers), settings=TWO | {"run.workers": workers})
    assert outcome("True") == outcome("False")


@pytest.mark.parametrize(
    ("agent", "env", "more"),
    [("sac", "Pendulum-v1", {"env.frame_stack": 2}), ("dqn", TAXI, {}), ("dqn", "tasks:Nim", {})],
)
def test_learning_while_workers_step_changes_nothing(agent, env, more):
    given = TWO | {"agent.learning_starts": 50, "agent.overlap": True} | more
    for workers in False, True:
        quick(agent, env, 400, str(workers), settings=given | {"run.workers": workers})
    assert outcome("True") == outcome("False")


def test_a_run_that_learns_while_workers_step_resumes_exactly(stop_at):
    settings = TWO | {"agent.learning_starts": 50, "run.workers": True}
    assert resumes_exactly(stop_at, "sac", "Pendulum-v1", 400, settings)


def test_envs_in_workers_are_closed_when_an_update_fails_during_their_step(tmp_path):
    class Fails(zoo.lookup("agent", "sac")):
        def update(self, rows, progress):
            raise ArithmeticError

    class Closes(gymnasium.Wrapper):
        def close(self):
            (tmp_path / f"closed in {os.getpid()}").touch()

    settings = TWO | {"agent.learning_starts": 20, "run.workers": True, "run.evaluations": 0}
    with pytest.raises(ArithmeticError):
        quick(Fails, lambda: Closes(gymnasium.make("Pendulum-v1")), 400, settings=settings)
    assert len(list(tmp_path.glob("closed in *"))) == 3


def test_workers_take_a_begun_step_while_the_main_process_does_other_things(tmp_path):
    class Leaves(gymnasium.ActionWrapper):
        def action(self, action):
            (tmp_path / str(os.getpid())).touch()
            return action

    config = EnvConfig.of(lambda: Leaves(gymnasium.make("CartPole-v1"))).resolve()
    with closing(EnvProcesses(1)) as pool, closing(config.make_vec(2, pool)) as envs:
        envs.reset(seed=0)
        for each in tmp_path.glob("[0-9]*"):
            each.unlink()
        envs.begin_step(actions := np.zeros(2, int))
        for _ in range(6000):
            if stepped := [each.name for each in tmp_path.glob("[0-9]*")]:
                break
            time.sleep(0.01)
        assert len(stepped) == 1
        assert stepped != [str(os.getpid())]
        with pytest.raises(zoo.ZooError, match="taking a step"):
            envs.reset()
        assert envs.step(actions)[1].tolist() == [1, 1]


@pytest.mark.parametrize(("envs", "sizes"), [(1, [1]), (2, [1, 1]), (8, [1, 3, 4])])
def test_a_main_process_that_learns_keeps_one_env(envs, sizes):
    pool = EnvProcesses(1)
    pool.relieve_main(envs)
    assert [share.stop - share.start for share in pool.shares(envs)] == sizes
    assert pool.shares(1) == [slice(0, 1)]


@pytest.mark.usefixtures("_any_env_is_slow")
def test_a_run_with_workers_resumes_exactly(stop_at):
    assert resumes_exactly(stop_at, "a2c", "tasks:TMaze", 512, TWO)
    assert zoo.resume("whole", env="tasks:TMaze", progress=False)["workers"] == 1


def test_a_short_run_on_a_quick_env_has_no_workers():
    assert quick("a2c", "FrozenLake-v1", 64, settings=TWO)["workers"] == 0


class DrawsGlobally(tasks.TMaze):
    def step(self, action):
        np.random.random()  # noqa: NPY002
        return super().step(action)


@pytest.mark.usefixtures("_any_env_is_slow")
def test_an_env_that_would_differ_in_a_worker_stays_here(monkeypatch):
    def workers(env):
        return quick("a2c", env, 64, settings=TWO | {"run.evaluations": 0})["workers"]

    assert (workers(tasks.TMaze), workers(DrawsGlobally)) == (1, 0)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "argv", ["script.py"])
        factory = partial(gymnasium.make, "FrozenLake-v1")
        assert (workers("FrozenLake-v1"), workers(factory), workers(tasks.TMaze)) == (1, 0, 0)
    monkeypatch.setattr(tasks.TMaze, "shown", lambda self: np.zeros(2, np.float32))
    assert workers(tasks.TMaze) == 0


def test_a_script_needs_no_main_guard_and_its_ids_reach_the_workers():
    Path("script.py").write_text(
        "import gymnasium, tasks, zoo\n"
        "class Short(tasks.TMaze):\n"
        "    def __init__(self): super().__init__(3)\n"
        "gymnasium.register('Short-v0', '__main__:Short')\n"
        "settings = {'run.workers': True, 'run.threads': 2, 'run.evaluations': 1}\n"
        "run = zoo.train('a2c', lambda: gymnasium.make('Short-v0'), steps=64, settings=settings)\n"
        "print(run['workers'], run['best']['metrics']['steps'])\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    assert done.stdout == "1 3.0\n"


def test_evaluations_take_under_a_tenth_of_the_steps_unless_the_user_asks_for_more():
    def evaluated(**settings):
        settings = {f"run.{key}": value for key, value in settings.items()}
        run = zoo.train("ppo", "tasks:TMaze", steps="100k", settings=settings, progress=False)
        rows = logged(run["run"], "evaluation")
        assert rows[-1]["steps"] == run["steps"]
        return sum(2 * 20 * row["episodes"] for row in rows)  # both modes, 20 steps an episode

    assert 3000 < evaluated() < 10_000
    assert evaluated(evaluations=10) == 10 * 2 * 20 * 32


def test_short_episodes_are_not_thinned_out_until_luck_picks_the_best_weights():
    run = zoo.train("ppo", "tasks:TMaze", steps="20k", progress=False)
    assert {row["episodes"] for row in logged(run["run"], "evaluation")} == {32}


@pytest.mark.usefixtures("_any_env_is_slow")
@pytest.mark.parametrize(
    ("loads", "workers"),
    [
        ([[3, 100]] * 3, 0),
        ([[3, 100], [0, 10]], 1),
        ([[100, 0, 0]], 1),
        ([[100, 100, 0, 0, 0]] * 3, 0),
    ],
)
def test_a_quick_env_gets_no_worker_on_a_core_that_stays_busy(monkeypatch, loads, workers):
    samples = iter(loads)
    monkeypatch.setattr(env_workers.os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    monkeypatch.setattr(env_workers, "SHARE_ON_A_BUSY_CORE", 1)
    monkeypatch.setattr(env_workers.psutil, "cpu_percent", lambda *_, **__: next(samples))
    run = quick("a2c", "FrozenLake-v1", 64, settings=TWO | {"run.evaluations": 0})
    assert run["workers"] == workers


def test_a_full_temporary_folder_is_named(tmp_path):
    script = (
        "import resource, signal, zoo\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))\n"
        "try: zoo.make_vec('copies:Counter', 2, workers=True)\n"
        "except zoo.ZooError as error: print(error)\n"
    )
    env = os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert f"cannot share their observations in {tmp_path}" in output


def test_python_exits_though_workers_were_left_open():
    script = "import zoo; envs = zoo.make_vec('copies:Counter', 2, workers=True); print('built')"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "built\n"


@pytest.mark.usefixtures("_any_env_is_slow")
@pytest.mark.parametrize(
    ("target", "value"),
    [("taxi.WINDOW_SIZE", (1, 1)), ("taxi.TaxiEnv.get_surf_loc", lambda self, place: place)],
)
def test_a_scripts_patch_of_an_installed_env_keeps_it_out_of_workers(monkeypatch, target, value):
    monkeypatch.setattr(sys, "argv", ["script.py"])
    settings = TWO | {"run.evaluations": 0}
    assert quick("a2c", TAXI, 64, settings=settings)["workers"] == 1
    monkeypatch.setattr(f"gymnasium.envs.toy_text.{target}", value)  # no trial would show these
    assert quick("a2c", TAXI, 64, settings=settings)["workers"] == 0
    with pytest.raises(zoo.ZooError, match=f"{target} has been changed"):
        quick("a2c", TAXI, 64, settings=settings | {"run.workers": True})
