import json
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

import toys
import zoo
from runs import logged, outcome
from zoo.cli.main import cli
from zoo.storage.metrics_log import read_metrics
from zoo.training import loop

SNAKE = ["a2c", "snake", "--steps", "80k", "--seed", "5", "--checkpoint-every", "0.2s"]
for pair in ("env.size=6", "run.envs=32", "run.eval_episodes=4", "agent.normalize_rewards=true"):
    SNAKE += ["--set", pair]


def wait_for(child, run, steps):
    while not (Path(run, "metrics.jsonl").exists() and steps_logged(run) >= steps):
        assert child.poll() is None, child.communicate()
        time.sleep(0.005)


def steps_logged(run):
    return max((row["steps"] for row in read_metrics(Path(run))), default=0)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken") / "run"
    CliRunner().invoke(cli, ["train", *SNAKE, "--out", str(run)])
    return outcome(run)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signalled_and_resumed_run_equals_an_unbroken_one(command, process, whole, number, code):
    child = process("train", *SNAKE, "--out", "broken", "--json")
    wait_for(child, "broken", 20_000)
    child.send_signal(number)
    out, _ = child.communicate()
    assert child.returncode == code
    assert number == signal.SIGKILL or json.loads(out)["status"] == "interrupted"
    assert steps_logged("broken") < 80_000

    assert command("resume", "broken", "--json")["status"] == "finished"
    assert outcome("broken") == whole


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("snake", {"env.frame_stack": 2, "env.time_limit": 9, "env.size": 5}),
        ("keydoor", {"agent.optimizer": "rmsprop", "agent.normalize_observations": True}),
        ("snake", {"env.observation": "board", "env.size": 5}),
        (toys.Noisy, {"env.time_limit": 7}),
        ("CartPole-v1", {}),
    ],
    ids=["wrappers", "rmsprop and normaliser", "cnn", "global generator", "classic control"],
)
def test_a_run_that_ran_out_of_time_resumes_exactly(env, settings, stop_at):
    settings = {"run.envs": 4, "agent.n_steps": 5, "run.eval_episodes": 2, **settings}
    train = partial(zoo.train, "a2c", env, steps=600, settings=settings, progress=False)
    train(out="whole")
    with stop_at(250):
        assert train(out="broken", time="1h")["status"] == "out of time"
    assert zoo.resume("broken", env=env)["steps"] == 600
    assert outcome("broken") == outcome("whole")


def test_a_larger_budget_continues_the_same_log(small_run):
    shutil.copytree(small_run, "moved")
    zoo.resume("moved", steps="4096")
    assert [row["steps"] for row in logged("moved", "update")] == list(range(256, 4097, 256))
    with pytest.raises(zoo.ZooError, match="new total"):
        zoo.resume("moved", steps=1000)


def test_resuming_a_finished_run_changes_nothing(small_run):
    shutil.copytree(small_run, "run")
    assert zoo.resume("run")["steps"] == 2048
    assert outcome("run") == outcome(small_run)


def test_an_edited_config_is_refused_rather_than_ignored(small_run):
    config = Path(shutil.copytree(small_run, "run"), "config.toml")
    config.write_text(config.read_text().replace("size = 6", "size = 8"))
    with pytest.raises(zoo.ZooError, match=r"env\.size was edited"):
        zoo.resume("run", steps=4096)


def test_a_folder_in_use_is_never_overwritten(train_small, small_run):
    before = outcome(small_run)
    with pytest.raises(zoo.ZooError, match="already holds a run"):
        train_small(small_run)
    assert outcome(small_run) == before
    Path("notes.txt").write_text("mine")
    with pytest.raises(zoo.ZooError, match="not an empty folder"):
        train_small(".")


@pytest.mark.slow
def test_two_processes_cannot_write_to_one_folder(command, process):
    child = process("train", "a2c", "snake", "--out", "run")
    wait_for(child, "run", 1)
    assert "Another process is training" in command("resume", "run", code=2)


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint():
    env = partial(toys.Clock, length=3, reward=1e30)
    with pytest.raises(zoo.ZooError, match="diverged"):
        zoo.train("a2c", env, out="run", preset="none")
    assert zoo.evaluate(partial(toys.Clock, length=3), "run")["metrics"]["return"]["mean"] == 3


@pytest.mark.parametrize(
    ("step_takes", "save_takes", "saved_at"),
    [(0.01, 0.001, [30, 60, 90, 120]), (0.01, 0.0099, [50, 100, 120]), (1, 0.5, [30, 60, 90, 120])],
)
def test_slow_checkpoints_are_spaced_out_to_a_fiftieth_of_the_time(
    monkeypatch, plug, step_takes, save_takes, saved_at
):
    """After slow iterations, only that ratio spaces them, and checkpoint_every is ignored."""
    clock, saves, write, step = [0.0], [], loop.archive.write, toys.Clock.step

    def slow_down(seconds, function):
        def slowed(*arguments):
            clock[0] += seconds(*arguments)
            return function(*arguments)

        return slowed

    monkeypatch.setattr(loop, "perf_counter", lambda: round(clock[0], 6))
    monkeypatch.setattr(toys.Clock, "step", slow_down(lambda *_: step_takes, step))
    checkpoint = slow_down(lambda path, kind, *_: save_takes if kind == "checkpoint" else 0, write)
    monkeypatch.setattr(loop.archive, "write", checkpoint)
    plug(zoo_run_checkpointed=lambda steps: saves.append(steps))
    settings = {"run.envs": 1, "agent.n_steps": 10, "run.evaluations": 0}
    every = 0.29 if step_takes < 1 else "1h"
    zoo.train("a2c", toys.Clock, steps=120, settings=settings, checkpoint_every=every)
    assert saves == saved_at


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_a_log_from_windows_with_junk_after_the_checkpoint_goes_on_as_a_clean_one(small_run, start):
    for run in ("clean", "windows"):
        log = Path(shutil.copytree(small_run, run), "metrics.jsonl")
        if run == "windows":
            log.write_bytes(start + log.read_bytes().replace(b"\n", b"\r\n") + b"\xff\x80\n")
        zoo.resume(run, steps=2304)
    assert outcome("windows") == outcome("clean")


def test_a_log_that_was_cut_keeps_its_whole_rows_and_the_gap_is_named(small_run, caplog):
    log = Path(shutil.copytree(small_run, "run"), "metrics.jsonl")
    rows = log.read_bytes().splitlines(keepends=True)
    first, second, *_ = (row for row in rows if b'"update"' in row)
    log.write_bytes(first + second[:20])
    zoo.resume("run", steps=2560)
    assert "have a gap" in caplog.text
    assert [row["steps"] for row in logged("run", "update")] == [256, 2304, 2560]


@pytest.mark.parametrize("line", [b"?", b"{}", b"[1]", b"\xff\x80"])
def test_a_damaged_log_is_refused_before_training_and_left_alone(command, small_run, line):
    log = Path(shutil.copytree(small_run, "run"), "metrics.jsonl")
    log.write_bytes(damaged := log.read_bytes().replace(b"\n", b"\n" + line + b"\n", 1))
    assert "damaged in line 2" in command("resume", "run", "--steps=2304", code=2)
    assert (log.read_bytes(), command("info", "run", "--json")["steps"]) == (damaged, 2048)
