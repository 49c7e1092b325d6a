"""Crafted files whose checksums match."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import zoo
from runs import brief_run, outcome
from zoo.storage import archive

HUGE = [8192] * 16  # a billion parameters


def edit(path, kind, change):
    tree = archive.read(Path(path), kind)
    change(tree)
    archive.write(Path(path), kind, tree)


def discrete(n):
    return {"type": "Discrete", "n": n, "start": 0, "dtype": "int64"}


def averages(**tensors):
    return lambda tree: tree["agent"]["optimizer"][1].update(tensors)


def numpy_at(word):
    state = "MT19937", np.ones(624, np.uint32), word, 0, 0.0
    return lambda tree: tree["generators"].update(numpy=state)


def numpy_as_a_dict(tree):
    """Store numpy's state in its dict form, in which item 2 is not the position."""
    state = {"key": np.ones(624, np.uint32), "pos": 625}
    tree["generators"]["numpy"] = {2: 0, "bit_generator": "MT19937", "state": state}


def with_a_huge_head(tree):
    inner = {"policy": tree["policy"], "config": tree["config"] | {"hidden": HUGE}}
    tree.update(policy="head", config={"head": "greedy", **inner})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree["config"].update(hidden=HUGE), "far larger than"),
        (lambda tree: tree.update(policy="sb3-dqn", config={"hidden": HUGE}), "far larger than"),
        (with_a_huge_head, "far larger than"),
        (lambda tree: tree.update(observation_space=discrete(10**7)), "far larger than"),
        (lambda tree: tree.update(action_space=discrete(10**12)), "at most 16,777,216"),
        (lambda tree: tree.update(action_space={"type": "MultiBinary", "n": [9999] * 3}), "most"),
        (lambda tree: tree.update(policy="os:system"), "zoo imports nothing"),
        (lambda tree: tree["config"].update(network="os:system"), "imports nothing"),
        (lambda tree: tree.update(env="this:s"), "imports nothing"),
        (lambda tree: tree["env_settings"].update(size=10**6), "less than or equal to 64"),
        (lambda tree: tree.update(state={}), "do not make"),
        (lambda tree: tree.pop("steps"), "damaged"),
    ],
)
def test_crafted_weights_are_refused(small_run, change, message):
    shutil.copy(small_run / "best.safetensors", "w")
    edit("w", "weights", change)
    with pytest.raises(zoo.ZooError, match=message):
        zoo.evaluate(weights="w")


def test_a_name_in_a_file_cannot_send_control_characters(command, small_run):
    shutil.copy(small_run / "best.safetensors", "w")
    edit("w", "weights", lambda tree: tree.update(policy="\x1b]0;mine\x07"))
    assert r"'\x1b]0;mine\x07'" in command("eval", "snake", "--weights", "w", code=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree["config"]["agent"].update(hidden=HUGE), "far larger than"),
        (lambda tree: tree["config"]["run"].update(envs=10**9), "less than or equal to 65536"),
        (lambda tree: tree["config"]["run"].update(eval_episodes=10**11), "equal to 1000000"),
        (lambda tree: tree["config"]["about"].update(env="this:s"), "imports nothing"),
        (lambda tree: tree["config"]["about"].update(agent="os:system"), "imports nothing"),
        (
            lambda tree: tree["env"].update(envs=np.ones((16, 184), np.uint8)),
            "settings. The data is not",
        ),
        (lambda tree: tree["env"].update(steps=-(10**12)), "at step -1000000000000"),
        (averages(exp_avg=torch.zeros(1)), "exp_avg has the shape (1,), not"),
        (averages(exp_avg_sq=torch.zeros(())), "exp_avg_sq has the shape (), not"),
        (averages(step=torch.zeros(0)), "step has the shape (0,), not ()"),
        (numpy_at(625), "at word 625"),
        (numpy_at(-1), "at word -1"),
        (numpy_as_a_dict, "does not hold"),
        (lambda tree: tree["curve"].update(open=np.zeros((5, 2))), "not have the metrics"),
        (lambda tree: tree.update(agent=None), "does not hold"),
        (lambda tree: tree.clear(), "does not hold"),
    ],
)
def test_a_crafted_checkpoint_is_refused_and_changes_nothing(command, small_run, change, message):
    shutil.copytree(small_run, "run")
    Path("run/config.toml").unlink()
    edit("run/checkpoint.safetensors", "checkpoint", change)
    before = {path: path.read_bytes() for path in Path("run").glob("[!.]*")}
    assert message in command("resume", "run", "--steps=4k", code=2)
    assert {path: path.read_bytes() for path in Path("run").glob("[!.]*")} == before


@pytest.mark.slow
def test_a_checkpoint_sets_nothing_on_an_sb3_model_but_its_counters():
    env, arguments = brief_run("sb3-a2c", "cpu")
    for run in ("plain", "edited"):
        zoo.train("sb3-a2c", env, out=run, **arguments)
    edit(
        "edited/checkpoint.safetensors",
        "checkpoint",
        lambda tree: tree["agent"]["model"]["counters"].update(vf_coef=9.0),
    )
    for run in ("plain", "edited"):
        zoo.resume(run, steps=192, env=env)
    assert outcome("edited") == outcome("plain")


@pytest.mark.parametrize("row", [[99, 1, 0, 0, 0], [1, -1, 0, 0, 0]])
def test_a_walker_off_the_map_is_refused(row):
    with pytest.raises(zoo.ZooError, match="no snapshots"):
        zoo.make("keydoor").restore(np.array(row))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: good[: len(good) // 2], "damaged"),
        (lambda good: good.replace(b'format\\": 3', b'format\\": 9', 1), "Upgrade zoo"),
    ],
)
def test_a_truncated_or_newer_checkpoint_is_named(command, small_run, spoil, message):
    file = Path(shutil.copytree(small_run, "run"), "checkpoint.safetensors")
    file.write_bytes(spoil(file.read_bytes()))
    for words in (["resume", "run"], ["info", "run"]):
        assert message in command(*words, code=2)


def test_a_newer_run_folder_is_named(command, small_run):
    file = Path(shutil.copytree(small_run, "run"), "config.toml")
    file.write_text(file.read_text().replace("format = 3", "format = 9"))
    assert "Upgrade zoo" in command("plot", "run", "--out=a.png", code=2)


@pytest.mark.skipif(os.name != "posix", reason="needs links and devices")
class TestPathsThatLeadElsewhere:
    @pytest.mark.parametrize("name", ["metrics.jsonl", ".partial-last.safetensors", ".lock"])
    def test_a_link_in_a_run_folder_is_never_written_through(self, small_run, name):
        shutil.copytree(small_run, "run")
        Path("diary").write_text("mine")
        Path("run", name).unlink(missing_ok=True)
        Path("run", name).symlink_to("../diary")
        try:
            zoo.resume("run", steps=2304)
        except zoo.ZooError as error:
            assert "link" in str(error)  # noqa: PT017
        assert Path("diary").read_text() == "mine"

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("words", "link"),
        [
            ("sweep --agent=a2c --env=CartPole-v1 --seeds=1", "CartPole-v1"),
            ("tune a2c CartPole-v1 --trials=1", "study.db"),
            ("tune a2c CartPole-v1 --trials=1", "trials"),
            ("candidates data --agent=bc", "random"),
        ],
    )
    def test_no_link_leads_a_write_out_of_the_output_folder(self, command, words, link):
        command("collect", "CartPole-v1", "--weights=random", "--episodes=1", "--out=data")
        for folder in ("out", "mine"):
            Path(folder).mkdir()
        Path("out", link).symlink_to("../mine/notes" if "." in link else "../mine")
        assert "A link leads" in command(*words.split(), "--steps=1", "--out=out", code=2)
        assert not list(Path("mine").iterdir())

    @pytest.mark.parametrize("name", ["metrics.jsonl", "config.toml", "score.json"])
    def test_a_file_of_a_run_that_never_ends_is_not_read(self, command, small_run, name):
        file = Path(shutil.copytree(small_run, "run"), name)
        file.unlink(missing_ok=True)
        os.mkfifo(file)
        for words in ("resume run", "plot run --out=a.png", "report run --out=a.html"):
            assert f"{name} is a pipe or a device" in command(*words.split(), code=2)

    @pytest.mark.parametrize("name", ["metadata.json", "main_data.hdf5"])
    def test_a_file_of_a_dataset_that_never_ends_is_not_read(self, command, name):
        command("collect", "CartPole-v1", "--weights=random", "--episodes=1", "--out=data")
        (file := Path("data/random-v0/data", name)).unlink()
        os.mkfifo(file)
        assert f"has no file {name}" in command("train", "bc", "--data=data", code=2)

    def test_a_map_that_never_ends_is_not_read(self):
        os.mkfifo("pipe")
        with pytest.raises(zoo.ZooError, match="not a regular file"):
            zoo.make("keydoor", map="pipe")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a2c snake --set env.size=65", "less than or equal to 64"),
        ("a2c snake --set run.envs=65537", "less than or equal to 65536"),
        ("a2c snake --set run.envs=60k --set agent.n_steps=60k", "takes 10,728.0 GB"),
        ("td3 Pendulum-v1 --set agent.buffer_size=100M --set env.frame_stack=64", "154.8 GB"),
        ("ddpg Pendulum-v1 --set agent.buffer_size=101M", "less than or equal to 100000000"),
    ],
)
def test_the_limits_are_those_of_the_manual(command, words, message):
    assert message in command("train", *words.split(), code=2)
    assert not Path("runs").exists()


def test_a_plugins_lazy_layers_pass_the_limit_on_networks(plug, train_small):
    plug(network={"lazy": lambda shape, hidden, activation: torch.nn.LazyLinear(4)})
    train_small("run", 128, {"agent.network": "lazy"})
    assert zoo.resume("run", steps=256)["steps"] == zoo.load("run/last.safetensors")._origin[1]
