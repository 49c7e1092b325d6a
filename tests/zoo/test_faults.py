"""A run survives kills, full disks, envs that raise and workers that die."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

import sudden_death
import toys
import zoo
from runs import brief_run, outcome
from zoo.plugins.registry import registry
from zoo.storage import archive, metrics_log

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
SAVE_ALWAYS = "--checkpoint-every=0", "--set=run.evaluations=0", "--set=run.envs=2"


@pytest.mark.slow
@posix
@pytest.mark.parametrize("agent", [entry.name for entry in registry().entries("agent")])
def test_kills_at_random_moments_leave_a_run_that_ends_as_an_unbroken_one(agent):
    env, options = brief_run(agent, "cpu")
    zoo.train(agent, env, out="whole", **options)

    # A process that forks from a warm one starts in no time.
    context, rng = multiprocessing.get_context("forkserver"), random.Random(agent)
    context.set_forkserver_preload(["sudden_death"])
    for event, count in (
        ("write", 1),  # before there is a checkpoint
        ("step", rng.randint(2, 4)),
        ("write", rng.randint(4, 12)),
        ("rename", rng.randint(5, 12)),
        ("row", rng.randint(2, 5)),
    ):
        child = context.Process(target=sudden_death.train, args=(event, count, agent, env, options))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    zoo.resume("broken", env=env, data=options["data"], progress=False)
    assert outcome("broken") == outcome("whole")
    broken, whole = ({file.name for file in Path(run).iterdir()} for run in ("broken", "whole"))
    assert broken - {"curve.png"} == whole  # only the child processes draw one


@pytest.mark.slow
@pytest.mark.parametrize("writes", [6, 7, 8], ids=["checkpoint", "last", "best"])
def test_a_full_disk_is_reported_and_the_run_resumes_later(command, monkeypatch, writes):
    words = "train", "a2c", "snake", "--steps=160", "--set=env.size=4", *SAVE_ALWAYS
    command(*words, "--out=whole")
    write, writes_left = archive.safetensors.numpy.save_file, iter(range(writes, -99, -1))

    def write_until_full(*arguments):
        if next(writes_left) <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(archive.safetensors.numpy, "save_file", write_until_full)
        output = command(*words, "--out=run", code=2)
    steps = command("info", "run", "--json")["steps"]
    assert "No space left on device" in output
    assert f"run keeps its checkpoint from step {steps}." in output
    command("resume", "run")
    assert outcome("run") == outcome("whole")


@posix
def test_a_partly_written_row_raises_and_is_not_read_back():
    import resource

    log, limits = metrics_log.MetricsLog(Path()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(zoo.ZooError, match=r"Cannot write metrics\.jsonl: File too large"):
            log.append({"longer": "than ten bytes"})
        log.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert metrics_log.read_metrics(Path()) == []


@pytest.mark.slow
@posix
@pytest.mark.parametrize(
    "words",
    [
        "collect CartPole-v1 --weights=random --episodes=30 --out=out",
        "play snake --weights=greedy --seed=1 --max-steps=60 --record=out/game.mp4",
        "tournament soccer weak strong --episodes=2 --out=out/ratings.pdf",
    ],
    ids=["hdf5", "ffmpeg", "matplotlib"],
)
def test_a_library_that_meets_a_full_disk_leaves_one_line_and_no_broken_file(
    command, process, words
):
    import resource

    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (3000, 3000))
    command(*words.split())  # or numba would write its cache under the limit
    shutil.rmtree("out")
    child = process(
        *words.split(), preexec_fn=limit, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    )
    _, err = child.communicate()
    assert (child.returncode, "Traceback" in err) == (2, False)
    assert "Cannot write" in err
    assert not list(Path("out").iterdir())


def test_an_env_that_raises_is_quoted_and_the_checkpoint_stays(command, monkeypatch):
    words = "train", "a2c", "toys:Fragile", "--set=env.fault=raise", "--out=run", *SAVE_ALWAYS
    output = command(*words, code=1)
    assert "RuntimeError: it broke" in output
    assert "run keeps its checkpoint from step 96." in output  # three rollouts of 2 x 16
    monkeypatch.setattr(toys.Fragile, "breaks_at", None)
    assert command("resume", "run", "--env=toys:Fragile", "--steps=128", "--json")["steps"] == 128


@pytest.mark.slow
def test_a_worker_that_dies_ends_the_run_and_leaves_no_process():
    before = set(psutil.Process().children())
    settings = {"run.workers": True, "run.envs": 2, "run.evaluations": 0}
    with pytest.raises(ChildProcessError, match="worker process died") as caught:
        zoo.train("a2c", toys.DiesInWorker, out="run", settings=settings, progress=False)
    assert caught.value.__notes__ == ["run keeps its checkpoint from step 0."]
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
@posix
def test_ctrl_c_saves_the_run_and_leaves_no_process(process):
    words = "train", "a2c", "FrozenLake-v1", "--set=run.workers=true", *SAVE_ALWAYS, "--out=run"
    child = process(*words, "--json", start_new_session=True)
    while not (Path("run/metrics.jsonl").exists() and metrics_log.read_metrics(Path("run"))):
        assert child.poll() is None, child.communicate()
        time.sleep(0.02)
    children = psutil.Process(child.pid).children(recursive=True)
    os.killpg(child.pid, signal.SIGINT)  # as a terminal does
    out, err = child.communicate()  # it returns once no process holds the pipes
    assert (child.returncode, json.loads(out)["status"]) == (130, "interrupted")
    assert "Traceback" not in err
    assert children
    assert all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(children, 1)[1])
