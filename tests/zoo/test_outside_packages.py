"""Packages as their authors would make them: installed by pip, and used by a new process."""

import subprocess
import sys
from pathlib import Path

import pytest

from runs import outcome

EXAMPLE = Path(__file__).parents[2] / "examples" / "zoo-catch"


def passes_its_tests(*folders):
    args = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *folders]
    result = subprocess.run(args, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.mark.slow
def test_new_packages_pass_their_tests_and_learn_together(command, pip_install, finished):
    kinds = {"long-hall": "env", "Reinforce": "agent", "my_ring": "buffer"}
    pip_install(*(command("new", n, "--kind", k, "--json")["folder"] for n, k in kinds.items()))
    assert "3 passed" in passes_its_tests(*kinds)

    run = finished("train", "reinforce", "long-hall", "--steps", "16k")
    assert run["best"]["metrics"]["steps"] < 9  # the shortest way takes 7 on average
    run = finished("train", "ppo", "long-hall", "--steps", "8k", "--set", "agent.buffer=my_ring")
    assert run["best"]["metrics"]["steps"] < 9


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("3d", "cannot name a package"),
        ("../up", "cannot name a package"),
        ('a"b', "cannot name a package"),
        ("snake", "already uses"),
        ("rl", "already uses"),
        ("mine", "not an empty folder"),
    ],
)
def test_new_refuses_a_name_that_would_break_or_overwrite(command, name, message):
    Path("mine").mkdir()
    Path("mine/README.md").write_text("kept")
    assert message in command("new", name, "--kind", "env", code=2)
    assert [str(path) for path in Path().rglob("*")] == ["mine", "mine/README.md"]


@pytest.mark.slow
def test_the_example_trains_resumes_and_plays(pip_install, finished):
    pip_install(EXAMPLE)
    assert "3 passed" in passes_its_tests(EXAMPLE / "tests")

    train = "train", "q-learner", "catch", "--set", "agent.network=residual"
    finished(*train, "--out", "whole")
    assert finished(*train, "--out", "run", "--time", "0.5s")["status"] == "out of time"
    assert finished("resume", "run")["status"] == "finished"
    assert outcome("run") == outcome("whole")

    played = finished("play", "catch", "--weights", "run", "--record", "a.gif", "--episodes", 10)
    assert played["metrics"]["caught"]["mean"] == 1
    assert Path("a.gif").read_bytes().startswith(b"GIF")
    assert b"blocks.0" in Path("run/best.safetensors").read_bytes()
