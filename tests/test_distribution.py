"""zoo as users install it: from a wheel or a git URL, and away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
OFFLINE = "--quiet", "--no-index", "--no-deps", "--no-build-isolation"


def run(*words):
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def python(monkeypatch):
    """A new environment that sees this one's libraries, and not its editable zoo."""
    monkeypatch.delenv("PYTHONPATH")
    venv.create("venv")
    python = Path("venv", "Scripts" if os.name == "nt" else "bin", "python").absolute()
    own = run(python, "-c", "import site; print(site.getsitepackages()[-1])").strip()
    Path(own, "libraries.pth").write_text("\n".join(site.getsitepackages()))
    return python


@pytest.mark.slow
def test_from_a_wheel_snake_learns_compiled_and_plays(python):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", *Path("dist").iterdir())
    zoo = python.with_name("zoo")
    small = "env.size=6", "env.radius=2", "run.envs=64", "agent.gamma=0.95", "run.evaluations=0"
    brief = "agent.gae_lambda=0.8", "agent.loss_aversion=1", "agent.loss_aversion_growth=1"
    settings = [f"--set={setting}" for setting in (*small, *brief)]
    run(zoo, "train", "a2c", "snake", "--steps", "300k", "--out", "run", *settings)
    played = run(zoo, "play", "snake", "--weights", "run", "--record", "a.gif", "--seed", 0)
    assert int(played.partition("length")[2].split()[0]) > 8  # random play ends at 3 or 4
    assert "length" in run(zoo, "eval", "snake", "--episodes", 1)
    assert list(Path("venv").rglob("zoo_snake/__pycache__/rules.step-*.kernel"))


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a clone")
def test_it_installs_from_a_git_url(python):
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", f"git+{ROOT.as_uri()}")
    listed = run(python.with_name("zoo"), "info", "a2c-snake")
    assert str(Path("venv").resolve()) in listed


def test_each_dependency_has_a_lower_bound_and_a_pin_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pairs}
    extras = project["optional-dependencies"]
    for_users = extras.keys() - {"all", "dev", "vector-tests"}
    optional = [line for extra in for_users for line in extras[extra]]
    for requirement in map(Requirement, project["dependencies"] + optional):
        assert any(each.operator == ">=" for each in requirement.specifier), requirement
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement
