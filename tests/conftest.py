import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import pytest
import torch
from click.testing import CliRunner

import zoo
from zoo import runs
from zoo.cli.main import cli
from zoo.plugins.registry import PLURALS, Plugin, registry
from zoo.training import loop

os.environ["ZOO_DISABLE_PLUGINS"] = "tensorboard"  # it has a test of its own, and slows each run
os.environ["ZOO_SEAL_KEY"] = "tests"  # or one would be made in the home folder
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process would compile zoo again
os.environ["OMP_NUM_THREADS"] = "1"  # the tests share the cores
torch.set_num_threads(1)

SMALL = {"env.size": 6, "run.envs": 16, "run.eval_episodes": 4, "run.evaluations": 2}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture(autouse=True)
def _no_curves(request, monkeypatch):
    """Drawing curve.png takes longer than most runs here."""
    if not request.node.get_closest_marker("curves"):
        monkeypatch.setattr(runs, "write_curve", lambda folder: None)


@pytest.fixture(scope="session")
def train_small():
    """Trains A2C on a small snake board for a moment."""

    def train(out, steps=2048, settings=None, **arguments):
        settings = SMALL | (settings or {})
        return zoo.train(
            "a2c", "snake", steps=steps, out=out, settings=settings, progress=False, **arguments
        )

    return train


@pytest.fixture(scope="session")
def small_run(train_small, tmp_path_factory):
    """A finished run, for tests that only read."""
    return Path(train_small(tmp_path_factory.mktemp("small") / "run")["run"])


@pytest.fixture
def command():
    """Runs the command line in this process, and checks its exit code."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(cli, [str(argument) for argument in arguments])
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments and not code else result.output

    return run


@pytest.fixture
def process():
    """Starts the command line in a process of its own."""
    started = []

    def start(*arguments, **options):
        words = [sys.executable, "-m", "zoo", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(words, **pipes, **options))
        return started[-1]

    yield start
    for child in started:
        child.kill()
        child.communicate()


@pytest.fixture
def stop_at(monkeypatch):
    """Within `stop_at(steps)`, a day passes once a run has taken that many steps."""

    @contextmanager
    def stopping(steps):
        clock, iterate = [0.0], loop.Loop._iterate

        def timed(self):
            iterate(self)
            clock[0] += 86_400 if self.run.steps >= steps else 0.001

        with monkeypatch.context() as patch:
            patch.setattr(loop, "perf_counter", lambda: clock[0])
            patch.setattr(loop.Loop, "_iterate", timed)
            yield

    return stopping


@pytest.fixture
def plug():
    """Adds a plugin for one test: `plug(env={"name": target})`, or `plug(zoo_run_ended=hook)`."""

    def registering(targets):
        return lambda register: [register(*pair) for pair in targets.items()]

    def add(**given):
        module = ModuleType("guest")
        for key, value in given.items():
            if key in PLURALS:
                key, value = f"zoo_register_{PLURALS[key]}", registering(value)
            setattr(module, key, zoo.hookimpl(value))
        plugin = Plugin(f"guest{len(registry().plugins)}", "zoo-guest", "1.0")
        registry().plugins.append(plugin)
        registry().add(plugin, lambda: module)

    yield add
    registry.cache_clear()


@pytest.fixture
def local_trackers(monkeypatch, tmp_path):
    """The trackers' libraries use no server, and their own reporting is off."""
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        **{f"WANDB_{kind}_DIR": tmp_path / kind for kind in ("CACHE", "CONFIG", "DATA")},
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def pip_install(tmp_path, monkeypatch):
    """Installs packages where this test's processes find them, and no others."""

    def install(*folders):
        flags = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site
        subprocess.run([sys.executable, "-m", "pip", "install", *flags, *folders], check=True)

    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    return install


@pytest.fixture
def finished(process):
    """The JSON of a command that ran in a process of its own."""

    def run(*arguments):
        out, err = (child := process(*arguments, "--json")).communicate()
        assert child.returncode == 0, out + err
        return json.loads(out)

    return run
