import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

import zoo
from runs import outcome
from zoo.results.scores import Score
from zoo.settings.parsing import parse_values

SMALL = {"env.size": 6, "run.envs": 16, "run.eval_episodes": 4, "run.evaluations": 2}
FLAGS = [f"--set={key}={value}" for key, value in SMALL.items()]


def planned(*arguments, **options):
    return zoo.sweep(*arguments, out="out", dry_run=True, **{"seeds": 1} | options)


def folders(result):
    return [Path(run["run"]).relative_to("out").as_posix() for run in result["runs"]]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("3e-4, .5", [3e-4, 0.5]),
        ("off,canonical", ["off", "canonical"]),
        ("True,null,10k", [True, None, "10k"]),
        ("[64],[64, 64]", [[64], [64, 64]]),
        ('"a,b",c,', ["a,b", "c"]),
    ],
)
def test_a_grid_is_split_at_the_commas_between_values(text, values):
    assert parse_values(text) == values


@pytest.mark.slow
def test_a_sweeps_runs_equal_those_of_train_and_a_second_call_skips_them(command, train_small):
    args = "sweep", "--agent=A2C", "--env=snake", "--steps=2048", "--out=my out", *FLAGS
    first = command(*args, "--seeds=2", "--json")["runs"]
    assert [(run["status"], run["skipped"]) for run in first] == [("finished", False)] * 2
    assert outcome("my out/snake/a2c/seed-1") == outcome(train_small("alone", seed=1)["run"])
    fresh = zoo.evaluate("snake", "alone", seed=2**32 + 1)["metrics"]["return"]["mean"]
    assert first[1]["metrics"]["return"] == fresh

    stamp = Path(first[0]["run"], "checkpoint.safetensors").stat().st_mtime_ns
    assert [run["skipped"] for run in command(*args, "--seeds=3", "--json")["runs"]] == [1, 1, 0]
    assert Path(first[0]["run"], "checkpoint.safetensors").stat().st_mtime_ns == stamp
    assert "run.steps = 2048" in command(*args, "--steps=4096", code=2)


@pytest.mark.slow
def test_a_failed_run_is_reported_and_the_others_continue(command):
    args = "--agent=a2c", "--env=toys:Fragile", "--grid=env.fault=raise,exit,none", "--seeds=1"
    output = command("sweep", *args, "--steps=1024", "--set=run.evaluations=0", "--out=out", code=1)
    assert "env.fault=raise/seed-0 failed. RuntimeError: it broke" in output
    assert "env.fault=exit/seed-0 failed. Its process ended with code 7" in output
    assert "Runs: 2 failed, 1 finished." in output
    score = Score.stored(Path("out/toys-Fragile/a2c,env.fault=none/seed-0"))
    assert score.metrics["threads"] == 1


def wait_until(condition, child):
    while not condition():
        assert child.poll() is None, child.communicate()
        time.sleep(0.02)


@pytest.mark.slow
def test_killed_workers_ctrl_c_and_a_killed_driver_leave_the_same_weights(process, train_small):
    args = "sweep", "--agent=a2c", "--env=snake", "--seeds=1", "--steps=30k", "--out=out", "--json"
    args += *FLAGS, "--set=run.checkpoint_every=0"
    log = Path("out/snake/a2c/seed-0/metrics.jsonl")

    def wait_for_progress(child):
        size = log.stat().st_size if log.exists() else 0
        wait_until(lambda: log.exists() and log.stat().st_size > size + 2000, child)
        return psutil.Process(child.pid).children()

    child = process(*args, start_new_session=True)
    wait_for_progress(child)[0].kill()
    wait_for_progress(child)[0].terminate()
    workers = wait_for_progress(child)
    os.killpg(child.pid, signal.SIGINT)
    out, err = child.communicate()
    assert (child.returncode, json.loads(out)["runs"][0]["status"]) == (130, "unfinished")
    assert err.count("goes back to its checkpoint") == 2
    assert not workers[0].is_running()

    workers = wait_for_progress(child := process(*args))
    child.kill()
    child.communicate()  # the pipes close when the worker has saved and left
    assert not log.with_name("score.json").exists()

    assert process(*args).wait() == 0
    assert outcome(log.parent)[1:] == outcome(train_small("alone", "30k")["run"])[1:]


def test_pairings_that_cannot_work_are_listed_first(caplog):
    result = planned(["sac", "a2c"], ["cartpole-v1", "Pendulum-v1"])
    assert [(cell["agent"], cell["env"]) for cell in result["impossible"]] == [
        ("sac", "CartPole-v1")
    ]
    assert "Leaving out sac on CartPole-v1" in caplog.text
    assert len(result["runs"]) == 3
    assert not Path("out").exists()


def test_an_agent_ignores_settings_that_only_other_agents_take():
    result = planned(["a2c", "sil"], "keydoor", seeds=2, grid={"agent.sil_updates": [1, 2]})
    names = "a2c", "sil,sil_updates=1", "sil,sil_updates=2"
    assert folders(result) == [f"keydoor/{name}/seed-{n}" for n in (0, 1) for name in names]


def test_similar_values_get_distinct_folders():
    names = folders(planned("a2c", "toys:Fragile", grid={"env.fault": ["../a", "a", "a/", "A?"]}))
    assert len({name.casefold() for name in names}) == 4
    assert {name.count("/") for name in names} == {2}


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_is_equivalent_to_flags_and_flags_override_it(command, encoding, newline):
    Path("plans").mkdir()
    Path("plans/base.toml").write_text("[agent]\ngamma = 0.5")
    text = 'agents = "a2c"\nenvs = ["snake"]\nseeds = 9\nconfig = "base.toml"\n[grid]\n'
    text += 'env.size = [6, 8]\n"agent.hidden" = [[8], [8, 8]]\n'
    Path("plans/a.toml").write_text(text, encoding, newline=newline)
    shared = "--seeds=1", "--out=out", "--dry-run", "--json"
    flags = "--agent=a2c", "--env=snake", "--grid=agent.hidden=[8],[8,8]", "--grid=env.size=6,8"
    result = command("sweep", "plans/a.toml", *shared)
    assert result == command("sweep", *flags, *shared)
    assert len(result["runs"]) == 4
    fixed = command("sweep", "plans/a.toml", "--set=env.size=7", *shared)["runs"]
    assert [run["grid"] for run in fixed] == [{"agent.hidden": [8]}, {"agent.hidden": [8, 8]}]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--agent=pppo", "Did you mean 'ppo'"),
        ("--env=snak", "Did you mean 'snake'"),
        ("--set=agent.gama=1", "Did you mean 'agent.gamma'"),
        ("--grid=agent.gamma=0.9,2", "No run can have agent.gamma=2"),
        ("--grid=agent.gamma=0.9,.9", "different values"),
        ("--grid=agent.gamma=", "different values"),
        ("--grid=gamma", "--grid takes KEY=A,B"),
        ("--grid=run.seed=1,2", "Use --seeds"),
        ("--grid=run.threads=1,2", "the same for all runs"),
        ("--grid=run.steps=1,2 --steps=3", "both one value and a grid"),
        ("--agent=sil --set=agent.sil_updates=abc", "sil on snake cannot run"),
        ("--agent=bc --data=nowhere", "nowhere is no folder"),
        ("--seeds=0", "seeds cannot be 0"),
        ("--jobs=0", "--jobs cannot be 0"),
        ("--gpus=1", "asks of Ray"),
        ("--ray=somewhere", "pip install '.[ray]'"),
        ("typo.toml", "Did you mean 'agents'"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(command, monkeypatch, args, message):
    monkeypatch.setitem(sys.modules, "ray", None)
    Path("typo.toml").write_text('agent = "a2c"')
    monkeypatch.setenv("MINARI_DATASETS_PATH", "store")
    args = "--agent=a2c", "--env=snake", *args.split(), "--out=out"
    assert message in command("sweep", *args, code=2)
    assert not Path("out").exists()
