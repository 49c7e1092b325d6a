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
    """Return a command prefix that allows only loopback, and kills leftover processes."""
    flags = "--net", "--pid", "--kill-child", "--mount-proc"
    for args in (["unshare", *flags], ["unshare", "--map-root-user", *flags]):
        available = shutil.which("unshare") and shutil.which("ip")
        if available and subprocess.run([*args, "true"], capture_output=True).returncode == 0:
            return args
    return pytest.skip("Ray reaches out as it starts, and no network namespace can be made here")


@pytest.mark.slow
def test_a_run_whose_node_is_killed_ends_with_the_weights_of_a_local_one(train_small):
    sweep = ["sweep", "--agent=a2c", "--env=snake", "--seeds=1", "--steps=40k", "--out=out"]
    sweep += [f"--set={key}={value}" for key, value in SETTINGS.items()]
    with tempfile.TemporaryDirectory() as scratch:  # Ray's sockets need a short path
        args = [*namespace(), sys.executable, SCRIPT, scratch, *sweep]
        completed = subprocess.run(args, capture_output=True, text=True, timeout=900)
    assert completed.returncode == 0, completed.stderr
    results = json.loads(completed.stdout)

    assert results["early"]["code"] == results["too large"]["code"] == 2
    assert "Cannot join the Ray cluster" in results["early"]["stderr"]
    assert "No node of the cluster has" in results["too large"]["stderr"]
    assert results["sweep"]["code"] == 0, results["sweep"]["stderr"]
    assert "goes back to its checkpoint. Ray lost its worker" in results["sweep"]["stderr"]
    run = Path(results["sweep"]["json"]["runs"][0]["run"])
    # The rows hold the clock, so a run that had started over would not begin with these.
    assert (run / "metrics.jsonl").read_text().startswith(results["kept"][:3000])
    assert outcome(run) == outcome(train_small("local", "40k")["run"])
    assert {"curve.png", "score.json", "config.toml"} < {file.name for file in run.iterdir()}
    assert results["tune"]["code"] == 0, results["tune"]["stderr"]
    assert results["keys on the node"]
    assert os.environ["ZOO_SEAL_KEY"] not in results["keys on the node"]
    assert zoo.resume("study/trials/trial-0", env="toys:Emulated", steps=512)["steps"] == 512


@pytest.fixture
def sent(monkeypatch):
    """Replace Ray's actors with in-process ones, and return the arguments that they receive."""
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


@pytest.mark.slow
def test_a_node_resumes_only_the_users_runs_and_never_gets_the_users_key(sent, monkeypatch):
    env = "toys:Emulated"
    run = {"envs": 2, "evaluations": 0, "device": "cpu", "seed": 0}
    settings = {"env": {"length": 3}, "run": run}
    for owner in ("stranger", "user"):
        monkeypatch.setenv("ZOO_SEAL_KEY", f"secret-of-{owner}")
        zoo.train("a2c", env, steps=64, out=owner, settings=settings, progress=False)
    request = {"agent": "a2c", "env": env, "data": [], "imports": [], "settings": settings}
    worker, ends = cluster.Remote(1, 0), {}
    try:
        for owner in ("stranger", "user"):
            worker.begin(request | {"out": owner})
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
