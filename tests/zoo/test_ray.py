import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import zoo
from runs import outcome
from zoo.experiments import cluster

SCRIPT = Path(__file__).parents[1] / "ray_cluster.py"
SETTINGS = {"env.size": 6, "run.envs": 16, "run.eval_episodes": 4, "run.evaluations": 2}
SETTINGS |= {"run.checkpoint_every": 0}


def namespace():
    """The command that runs another with loopback alone, and ends all that it leaves behind."""
    own = "--net", "--pid", "--kill-child", "--mount-proc"
    for words in (["unshare", *own], ["unshare", "--map-root-user", *own]):
        there = shutil.which("unshare") and shutil.which("ip")
        if there and subprocess.run([*words, "true"], capture_output=True).returncode == 0:
            return words
    return pytest.skip("Ray reaches out as it starts, and no network namespace can be made here")


def test_a_run_whose_node_is_killed_ends_with_the_weights_of_a_local_one(train_small):
    sweep = ["sweep", "--agent=a2c", "--env=snake", "--seeds=1", "--steps=40k", "--out=out"]
    sweep += [f"--set={key}={value}" for key, value in SETTINGS.items()]
    with tempfile.TemporaryDirectory() as scratch:  # Ray's sockets need a short path
        words = [*namespace(), sys.executable, SCRIPT, scratch, *sweep]
        ran = subprocess.run(words, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stderr
    seen = json.loads(ran.stdout)

    assert seen["early"]["code"] == seen["greedy"]["code"] == 2
    assert "Cannot join the Ray cluster" in seen["early"]["said"]
    assert "No node of the cluster has" in seen["greedy"]["said"]
    assert seen["sweep"]["code"] == 0, seen["sweep"]["said"]
    assert "goes back to its checkpoint. Ray lost its worker" in seen["sweep"]["said"]
    run = Path(seen["sweep"]["json"]["runs"][0]["run"])
    # The rows hold the clock, so a run that had started over would not begin with these.
    assert (run / "metrics.jsonl").read_text().startswith(seen["kept"][:3000])
    assert outcome(run) == outcome(train_small("local", "40k")["run"])
    assert {"curve.png", "score.json", "config.toml"} < {file.name for file in run.iterdir()}
    assert seen["tune"]["code"] == 0, seen["tune"]["said"]
    assert seen["keys on the node"]
    assert os.environ["ZOO_SEAL_KEY"] not in seen["keys on the node"]
    assert zoo.resume("study/trials/trial-0", env="toys:Emulated", steps=512)["steps"] == 512


@pytest.fixture
def sent(monkeypatch):
    """Puts actors in this process in place of Ray's, and lists the arguments that they get."""
    arguments = []

    def remote(function):
        def call(*values):
            arguments.append(values)
            return function(*values)

        return SimpleNamespace(remote=call)

    def actor(*values):
        host = cluster.Host(*values)
        return SimpleNamespace(begin=remote(host.begin), poll=remote(host.poll), host=host)

    ray = SimpleNamespace(
        remote=lambda cls: SimpleNamespace(options=lambda **resources: remote(actor)),
        wait=lambda answers, timeout: (answers, []),
        get=lambda answer: answer,
        kill=lambda handle: handle.host._process.close(),
    )
    monkeypatch.setattr(cluster, "ray", ray)
    return arguments


def test_a_node_resumes_the_users_runs_alone_and_never_gets_the_users_key(sent, monkeypatch):
    env = "toys:Emulated"
    run = {"envs": 2, "evaluations": 0, "device": "cpu", "seed": 0}
    settings = {"env": {"length": 3}, "run": run}
    for owner in ("stranger", "user"):
        monkeypatch.setenv("ZOO_SEAL_KEY", f"secret-of-{owner}")
        zoo.train("a2c", env, steps=64, out=owner, settings=settings, progress=False)
    order = {"agent": "a2c", "env": env, "data": [], "settings": settings}
    worker, ends = cluster.Remote(1, 0), {}
    try:
        for owner in ("stranger", "user"):
            worker.begin(order | {"out": owner})
            while owner not in ends:
                if (events := worker.poll()) and events[-1]["kind"] == "end":
                    ends[owner] = events[-1]
    finally:
        worker.close()
    assert "secret-of-user" not in str(sent)
    assert ends["user"]["status"] == "finished", ends["user"]["error"]
    assert zoo.resume("user", env=env, steps=128, progress=False)["steps"] == 128
    assert "--trust-snapshots" in ends["stranger"]["error"]
    with pytest.raises(zoo.ZooError, match="--trust-snapshots"):
        zoo.resume("stranger", env=env)
