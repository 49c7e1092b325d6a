"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]


def code(page, language="python"):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def ran(page):
    names = {}
    exec("\n".join(code(page)), names)
    return names


def test_the_plugin_guide_makes_a_package_that_passes_and_learns(pip_install, finished):
    Path("dial").mkdir()
    Path("dial/zoo_dial.py").write_text("\n".join(code("plugins.md")))
    Path("dial/pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "zoo-dial"\nversion = "1"\n' + code("plugins.md", "toml")[0]
    )
    pip_install("./dial")
    assert finished("check", "dial")["passed"]
    assert finished("check", "averager", "--env", "dial")["passed"]
    result = finished("train", "averager", "dial", "--steps", "2k")
    assert result["best"]["metrics"]["return"] == 1
    assert Path(result["run"], "status.txt").read_text() == "finished"


def test_the_usage_page_runs():
    names = ran("usage.md")
    assert names["scores"]["episodes"] == 20
    assert names["action"] in names["env"].action_space


def test_the_sb3_page_runs(command):
    assert ran("sb3.md")["mean"] > 80
    words = code("sb3.md", "sh")[0].splitlines()[0].split()[1:]
    assert command(*words, "--json")["episodes"] == 100


def test_the_soccer_page_runs():
    infos = ran("soccer.md")["infos"]
    assert (infos["green"]["win"], infos["green"]["loss"]) == (
        infos["red"]["loss"],
        infos["red"]["win"],
    )


def test_the_offline_page_runs(command):
    small = {"train": "--steps=2k", "candidates": "--steps=5", "ope": "--steps=5 --episodes=2"}
    for line in code("offline.md", "sh")[0].splitlines():
        words = line.split()[1:]
        result = command(*words, *small.get(words[0], "--episodes=3").split(), "--json")
    assert result["head"] == "greedy"
    assert ran("offline.md")["best"]["name"] == "bc_epsilon:0.1"


def test_the_pages_on_experiments_run(command):
    small = {"sweep": "--steps=256 --seeds=1", "tune": "--steps=256 --trials=1 --seeds=1"}
    for page in ("sweeps.md", "comparing.md", "tuning.md"):
        for line in code(page, "sh")[0].splitlines():
            words = line.split()[1:]
            result = command(*words, *small.get(words[0], "").split(), "--json")
    assert result["status"] == "finished"
    Path("plan.toml").write_text(code("sweeps.md", "toml")[0])
    assert len(command("sweep", "plan.toml", "--out=plan", "--dry-run", "--json")["runs"]) == 40
    assert [group["seeds"] for group in ran("sweeps.md")["groups"]] == [2, 2]


def test_the_agents_page_runs():
    assert ran("agents.md")["flips"].tolist() == [False, True]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
