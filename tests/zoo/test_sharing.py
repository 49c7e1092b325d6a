"""The folder for the Hugging Face Hub, and hf:// weights from that library's local cache."""

import hashlib
import shlex
import shutil
from pathlib import Path

import imageio.v2 as imageio
import pytest
from huggingface_hub import ModelCard, constants
from markdown_it import MarkdownIt

import toys
import zoo
from runs import outcome, quick
from zoo.exporting.model_card import model_card
from zoo.policies.locating import locate
from zoo.policies.weights import Weights


@pytest.fixture(autouse=True)
def cached(tmp_path, monkeypatch):
    """Keeps the library offline. `cached(file)` puts weights into its cache, as me/pole."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))

    def add(file, revision="main", name="best.safetensors"):
        repo = tmp_path / "cache" / "models--me--pole"
        commit = hashlib.sha1(revision.encode()).hexdigest()
        for folder in ("refs", "blobs", f"snapshots/{commit}"):
            (repo / folder).mkdir(parents=True, exist_ok=True)
        (repo / "refs" / revision).write_text(commit)
        (repo / "snapshots" / commit / name).symlink_to(shutil.copy(file, repo / "blobs" / commit))

    return add


@pytest.mark.slow
def test_a_folder_has_the_score_a_video_and_commands_that_give_them_again(
    cached, command, tmp_path, monkeypatch
):
    run = tmp_path / "private" / "run"
    command("train", "ppo", "CartPole-v1", "--steps=2048", "--set=agent.gamma=0.9", "--out", run)
    result = command("export", run, "--out=pole-v1.2", "--episodes=5", "--json")
    assert result["files"] == ["README.md", "best.safetensors", "config.toml", "replay.mp4"]
    monkeypatch.chdir("pole-v1.2")
    assert not any(b"private" in Path(name).read_bytes() for name in result["files"])
    with imageio.get_reader("replay.mp4") as video:
        assert video.get_data(3).std() > 10

    card = ModelCard.load("README.md")
    commands = {line.split()[1]: line for line in card.text.splitlines() if line.startswith("zoo ")}
    cached("best.safetensors")
    score = command(*shlex.split(commands["eval"].replace("OWNER/REPO", "me/pole"))[1:], "--json")
    assert card.data.eval_results[0].metric_value.startswith(
        f"{score['metrics']['return']['mean']:.2f} +/-"
    )
    command(*shlex.split(commands["train"])[1:], "--out=again")
    assert outcome("again") == outcome(run)


@pytest.mark.slow
def test_no_file_names_a_local_folder_and_the_command_names_all_that_the_run_needed(
    command, tmp_path
):
    (tmp_path / "private").mkdir()
    start = shutil.copy(locate("ddpg-soccer", None), tmp_path / "private" / "best.safetensors")
    other = shutil.copy(start, tmp_path / "private" / "other.safetensors")
    run = quick("ddpg", "soccer", 16, weights=start, settings={"env.opponent": str(other)})["run"]
    assert zoo.export(run, "first", episodes=2)["withheld"] == ["env.opponent", "weights"]
    zoo.export("first", "second", episodes=2)
    for folder in map(Path, ("first", "second")):
        assert not any(b"private" in file.read_bytes() for file in folder.iterdir())
        assert "--set env.opponent=VALUE --weights WEIGHTS" in (folder / "README.md").read_text()
    words = "train", "ddpg", "soccer", "--config=first/config.toml", "--out=again"
    assert "Give them with --weights" in command(*words, code=2)
    assert "--set env.opponent=VALUE" in command(*words, "--weights", start, code=2)
    command(*words, "--weights", start, f"--set=env.opponent={other}")
    assert outcome("again") == outcome(run)


def test_the_card_names_the_modules_that_others_need():
    settings = {"env.wrappers": "tasks:Bonus"}
    run = quick("a2c", "toys:Clock", 16, settings=settings)["run"]
    zoo.export(run, "shared", episodes=2, imports=["toys", "tasks:Bonus"])
    card = Path("shared/README.md").read_text()
    assert "not in this folder: `tasks`, `toys`." in card
    assert "--config config.toml --import toys --import tasks" in card


def test_an_env_that_cannot_draw_gets_no_video(caplog):
    result = zoo.export(quick("a2c", toys.cue(), 16)["run"], "shared", env=toys.cue(), episodes=2)
    assert result["files"] == ["README.md", "best.safetensors"]
    assert "There is no video" in caplog.text


def test_an_edited_card_is_never_replaced(command):
    Path("shared").mkdir()
    Path("shared/README.md").write_text("mine")
    assert "Choose another --out" in command("export", "ppo-cartpole", "--out=shared", code=2)
    assert [file.read_text() for file in Path("shared").iterdir()] == ["mine"]


def test_names_stay_text_in_the_card():
    name = "a`` | <img src=x> [b](c) \n---\nlicense: mit\n```\n# é🐍 {{ d }}"
    weights = Weights.read(locate("ppo-cartpole", None)).model_copy(update={"agent": name})
    metric = {"mean": 1.0, "std": 0.0, "count": 2}
    score = {"env": name, "opponent": name, "episodes": 2, "deterministic": True}
    score["metrics"] = {"return": metric, name: metric}
    card = ModelCard(model_card(weights, score, f"zoo train {name}", [name], has_video=False))
    assert card.data.license is None
    assert card.data.eval_results[0].dataset_name == name.replace("\n", "\\n")
    html = MarkdownIt().enable("table").render(card.text)
    assert [html.count(tag) for tag in ("<img", "<a ", "<h1", "<td", "<pre")] == [0, 0, 1, 6, 2]


def test_an_address_may_name_a_revision_and_a_file(cached):
    cached(locate("ppo-cartpole", None))
    cached(locate("a2c-acrobot", None), "old", "swing.safetensors")
    assert zoo.load("hf://me/pole").action_space.n == 2
    assert zoo.load("hf://me/pole@old/swing.safetensors").action_space.n == 3


def test_training_starts_from_an_address_and_info_describes_it(cached, command):
    cached(locate("ppo-cartpole", None))
    assert command("info", "hf://me/pole", "--json")["env"] == "CartPole-v1"
    run = quick("ppo", "CartPole-v1", 16, weights="hf://me/pole")
    assert run["best"]["metrics"]["return"] > 100


@pytest.mark.parametrize(
    ("address", "cause"), [("hf://me", "Write hf://OWNER/REPO"), ("hf://me/none", "Cannot get")]
)
def test_a_wrong_address_gets_its_cause(command, address, cause):
    assert cause in command("eval", "CartPole-v1", "--weights", address, code=2)
