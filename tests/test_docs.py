"""The manual's code runs, and its links lead somewhere."""

import re
import shlex
import shutil
from glob import glob
from importlib import import_module
from inspect import signature
from pathlib import Path
from types import SimpleNamespace

import pygame
import pytest
import torch

import zoo
from runs import best_return, logged, mean
from zoo.plugins.catalog import catalog
from zoo.plugins.registry import registry
from zoo.training.agents import check_pairing

ROOT = Path(__file__).parents[1]
PAGES = [
    page for kind in ("*", "docs/*", "examples/*/*") for page in sorted(ROOT.glob(f"{kind}.md"))
]
README = "../README.md"
SMALL = {
    "train": "--steps=256 --set=run.envs=2 --set=run.evaluations=0",
    "resume": "--steps=512",
    "play": "--max-steps=3",
    "eval": "--episodes=2 --max-steps=20",
    "collect": "--episodes=2",
    "candidates": "--steps=5",
    "ope": "--steps=5 --episodes=2",
    "tournament": "--episodes=2",
    "analyze": "--only=total-batch-usage",
    "sweep": "--steps=256 --seeds=1 --jobs=1 --set=run.evaluations=1",
    "report": "--no-clips",
    "tune": "--steps=256 --trials=1 --seeds=1 --jobs=1 --set=run.evaluations=1",
}


def code(page, language="python"):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def ran(page):
    names = {}
    exec("\n".join(code(page)), names)
    return names


def commands(page):
    lines = "".join(code(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("zoo ")]


@pytest.fixture
def follow(command):
    """Runs the commands of these pages at a small budget, and gives the last one's result."""

    def run(*pages):
        for name, *words in (words for page in pages for words in commands(page)):
            words = [path for word in words for path in glob(word) or [word]]  # noqa: PTH207
            small = SMALL.get(name, "").split()
            result = command(name, *words, *small, "--json")
        return result

    return run


@pytest.mark.slow
@pytest.mark.curves
@pytest.mark.parametrize(
    "page",
    [README]
    + [f"{name}.md" for name in ("usage", "atari", "gail", "keydoor", "self-imitation")]
    + ["soccer.md", "two-player.md"],
)
def test_the_commands_of_a_page_run(follow, page, monkeypatch):
    monkeypatch.setattr(pygame.event, "get", lambda: [pygame.event.Event(pygame.QUIT)])
    assert follow(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_training_example_has_a_score_beside_it_or_on_record(page):
    scored = [weights.command for weights in catalog().shipped(None)]
    figures = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    for line in re.findall("^zoo train .*", "".join(code(page, "sh")), re.MULTILINE):
        command, _, remark = re.sub(r" --out \S+", "", line).partition("#")
        recorded = command.strip() in scored or f"| `{command.strip()}`: wins |" in figures
        assert recorded or re.search(r"scores -?\d", remark), line


@pytest.mark.slow
def test_the_readme_says_which_agent_runs_on_which_env():
    def runs(agent, env, **settings):
        with zoo.make(env, **settings) as made:
            try:
                check_pairing(registry().get("agent", agent), env, made)
            except zoo.ZooError:
                return False
        return True

    def mark(agent, env):
        if runs(agent, env):
            return "✓"
        return "discrete" * (env == "soccer" and runs(agent, env, actions="discrete"))

    text = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?)\|(.*)\|$", text, re.MULTILINE)
    stated = {
        agent: [cell.strip() for cell in cells.split("|")]
        for agents, cells in rows
        for agent in re.findall("`(.*?)`", agents)
    }
    assert stated.keys() == {entry.name for entry in registry().entries("agent")}
    envs = "snake", "keydoor", "atari/pong", "soccer", "CartPole-v1", "Pendulum-v1"
    for agent, cells in stated.items():
        assert [mark(agent, env) for env in envs] == [cells[0], *cells], agent


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_variant_on_the_rl_page_learns_and_its_commands_run(follow, monkeypatch):
    Path("dual_clip.py").write_text(code("rl.md")[0])
    monkeypatch.syspath_prepend(Path.cwd())
    assert {group["method"] for group in follow("rl.md")["groups"]} == {"dual_clip:DualClip", "ppo"}
    assert best_return("dual_clip:DualClip", "CartPole-v1", 400, imports="dual_clip") >= 400

    variant = ran("rl.md")["DualClip"]
    agent = SimpleNamespace(settings=variant.Settings())
    log_probs, advantages = torch.tensor([10.0, 10.0]).log(), torch.tensor([-1.0, 1.0])
    loss = variant.policy_loss(agent, {"log_probs": torch.zeros(2)}, log_probs, advantages)
    assert loss.item() == pytest.approx((3 - 1.2) / 2)


@pytest.mark.slow
def test_the_network_on_the_rl_page_learns(monkeypatch):
    Path("mine.py").write_text(next(each for each in code("rl.md") if "class Residual" in each))
    monkeypatch.syspath_prepend(Path.cwd())
    settings = {"agent.network": "mine:Residual", "run.stop_at": 475}
    assert mean(zoo.train("ppo", "CartPole-v1", settings=settings)["score"]) > 400


@pytest.mark.slow
def test_the_page_on_your_own_env_runs_and_its_maze_needs_memory(follow, command, monkeypatch):
    Path("maze.py").write_text("\n".join(code("your-env.md")))
    Path("wrapped.toml").write_text(code("your-env.md", "toml")[0])
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(pygame.event, "get", lambda: [pygame.event.Event(pygame.QUIT)])
    assert follow("your-env.md")
    assert command("train", "ppo", "maze:Maze", "--config=wrapped.toml", "--steps=1", "--json")

    shutil.rmtree("runs/memory")
    command(*next(words for words in commands("your-env.md") if "runs/memory" in words))
    page, policy = ran("your-env.md"), zoo.load("runs/memory")
    rewards = [page["play_episode"](policy, page["MaskedMaze"](sign_steps=1)) for _ in range(20)]
    assert rewards == [1] * 20


@pytest.mark.slow
def test_the_tutorial_runs_and_its_exported_policy_pushes_to_the_target(
    follow, command, monkeypatch
):
    env, usage = code("tutorial.md")
    Path("puck.py").write_text(env)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(pygame.event, "get", lambda: [pygame.event.Event(pygame.QUIT)])
    assert follow("tutorial.md")["checked"] == 200

    shutil.rmtree("runs/puck")
    for words in commands("tutorial.md"):
        if "runs/puck" in words and words[0] != "play":
            command(*words)
    exec(usage, names := {})
    assert names["policy"](names["observations"])[0, 0] > 0.8


@pytest.mark.slow
def test_the_commands_on_the_steering_page_run(follow, local_trackers, monkeypatch, caplog):
    Path("parking.py").write_text(code("steering.md")[0])
    monkeypatch.syspath_prepend(Path.cwd())
    trackers = Path(follow("steering.md")["run"], "trackers")
    assert {path.parent.name for path in trackers.glob("*/sent.json")} == {"wandb", "mlflow"}
    assert "tracker" not in caplog.text


@pytest.mark.slow
def test_the_curriculum_on_the_steering_page_reaches_its_last_level():
    page = ran("steering.md")
    assert logged(page["taught"]["run"], "episodes")[-1]["metrics"]["farthest"] == 20
    assert mean(page["taught"]["score"]) > 0.9
    (group,) = page["report"]["groups"]
    assert (group["task"].startswith("north()"), len(group["scores"])) == (True, 2)


@pytest.mark.slow
def test_the_inventory_example_makes_a_profit_and_exports_its_policy(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert import_module("inventory").main(steps="200k")["checked"]
    (run,) = Path("runs").iterdir()
    assert logged(run, "score")[0]["metrics"]["return"] > 50_000  # random orders lose millions
    assert len(list(run.glob("videos/*.mp4"))) == 2


@pytest.mark.slow
def test_the_export_page_runs(follow):
    assert "replay.mp4" in follow("export.md")["files"]
    assert ran("export.md")["actions"].shape == (1,)


def test_the_api_reference_has_every_public_name_and_only_real_arguments():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`zoo\.(\w+)", text)) == {*zoo.__all__, "testing"}
    for owner, name, arguments in re.findall(r"`(zoo|policy)\.(\w+)\((.*?)\)`", text):
        function = getattr(zoo if owner == "zoo" else zoo.Policy, name)
        positional, _, keywords = arguments.partition("*")
        values = re.findall(r"\w+", positional if owner == "zoo" else f"self, {positional}")
        named = {key: key for key in re.findall(r", (\w+)", keywords)}
        assert set(named) <= set(signature(function).parameters), name
        bound = signature(function).bind(*values, **named).arguments
        assert all(key == value for key, value in bound.items()), name


def test_the_rl_page_names_all_of_zoo_rl():
    text = (ROOT / "docs/rl.md").read_text(encoding="utf-8")
    assert set(zoo.rl.__all__) <= set(re.findall(r"`(?:rl\.)?(\w+)", text))


@pytest.mark.slow
def test_the_usage_page_runs():
    names = ran("usage.md")
    assert names["scores"]["episodes"] == 20
    assert names["scores"]["metrics"]["return"]["mean"] > 400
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


@pytest.mark.slow
def test_the_offline_page_runs(follow):
    assert follow("offline.md")["head"] == "greedy"
    assert ran("offline.md")["best"]["name"] == "bc_epsilon:0.1"


@pytest.mark.slow
def test_the_pages_on_experiments_run(command, follow):
    assert follow("sweeps.md", "comparing.md", "tuning.md")["status"] == "finished"
    Path("plan.toml").write_text(code("sweeps.md", "toml")[0])
    assert len(command("sweep", "plan.toml", "--out=plan", "--dry-run", "--json")["runs"]) == 40
    groups = ran("sweeps.md")["groups"]
    assert [group["seeds"] for group in groups] == [2, 2]
    assert max(group["mean"] for group in groups) > 400


def test_the_agents_page_runs():
    assert ran("agents.md")["flips"].tolist() == [False, True]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
