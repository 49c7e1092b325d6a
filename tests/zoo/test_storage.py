import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo
import zoo_offline
from zoo.plugins.registry import registry
from zoo.storage import archive
from zoo.storage.files import replacing
from zoo.storage.spaces import space_from_data, space_to_data
from zoo.training.config import read_config
from zoo_offline.evaluation.ranking import estimate

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMATS = sorted(FIXTURES.glob("format-*"))
RUNS = sorted(FIXTURES.glob("format-*/*-*"))


def stored(tree):
    archive.write(Path("file"), "weights", tree)
    return archive.read(Path("file"), "weights")


def test_a_tree_comes_back_with_its_types():
    plain = {"a": (1, [2.5, None]), "keys": {3: "x", "$array": True}, "huge": 2**100}
    arrays = {"n": np.arange(6).reshape(2, 3).T, "t": torch.ones(()), "s": np.float32(0.1)}
    restored = stored(plain | arrays)
    assert {key: restored[key] for key in plain} == plain
    assert [type(restored[key]) for key in arrays] == [np.ndarray, torch.Tensor, np.float32]
    assert restored["n"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_an_object_is_refused_by_name_rather_than_pickled():
    with pytest.raises(zoo.ZooError, match=r"Cannot store 'agent\.thing', a set"):
        stored({"agent": {"thing": set()}})


def test_spaces_come_back_equal():
    space = spaces.Dict(
        z=spaces.Box(-np.inf, 3, (2, 2), np.float64),
        a=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2])]),
        m=spaces.MultiDiscrete([2, 3], start=[1, 0]),
    )
    restored = space_from_data(stored(space_to_data(space)))
    assert (restored, list(restored)) == (space, list(space))


def test_a_failed_write_leaves_only_the_old_file():
    Path("file").write_text("old")

    def fail():
        with replacing(Path("file")) as partial:
            partial.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(zoo.ZooError, match="No space left"):
        fail()
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("file", "old")]


def test_a_run_folder_holds_what_the_manual_says(small_run):
    names = {path.name for path in small_run.iterdir()} - {".lock"}
    tensors = {f"{name}.safetensors" for name in ("best", "last", "checkpoint")}
    assert names == {"config.toml", "metrics.jsonl", "curve.png", *tensors}


def test_every_earlier_format_has_a_fixture():
    """The current format gets its own when it is released."""
    assert {path.name for path in FORMATS} >= {f"format-{n}" for n in range(1, archive.FORMAT)}


@pytest.mark.slow
@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("offline-*")), ids=lambda path: path.name)
def test_datasets_and_candidates_of_every_format_still_open(fixture):
    shutil.copytree(fixture, "kept")
    expected = json.loads(Path("kept/expected.json").read_text())
    [data] = zoo.Dataset.read("kept/data")
    assert (data.digest, data.behavior, data.env) == tuple(expected["dataset"])
    if "episodes" in expected:
        result = zoo_offline.ope("kept/data", "kept/candidates", steps=1)
        assert result["episodes"] == expected["episodes"]
    else:  # these fits held nothing out
        with pytest.raises(zoo.ZooError, match="fitted on all these episodes"):
            zoo_offline.ope("kept/data", "kept/candidates", steps=1)
    fresh = zoo.rollouts("CartPole-v1", "random", episodes=2, seed=99)
    found = {}
    for row in zoo_offline.ope(fresh, "kept/candidates", steps=1)["candidates"]:
        estimates = estimate(data, zoo.load(row["weights"]), 0.99, 1, 0)["estimates"]
        found[row["name"]] = estimates["PDIS"]["value"]
    assert found == pytest.approx(expected["PDIS"])
    for run in Path("kept").glob("candidates/*/*/fits/*"):
        assert zoo.resume(run, steps=40, data="kept/data")["steps"] == 40


@pytest.mark.slow
@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("study-*")), ids=lambda path: path.name)
def test_studies_of_every_format_keep_their_scores_and_resume(fixture):
    shutil.copytree(fixture, "kept")
    expected = json.loads(Path("kept/expected.json").read_text())
    assert [run["metrics"] for run in zoo.report("kept")["runs"]] == expected["metrics"]
    arguments = expected["arguments"] | {"config": "kept/config.toml", "out": "kept"}
    first, second = zoo.tune(**arguments, trials=2)["trials"]
    assert (first, second["status"]) == (expected["trial"], "finished")


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_runs_of_every_format_still_act_score_resume_and_rerun(run):
    shutil.copytree(run, "run")
    shutil.copytree(run.parent / "data", "data")
    expected = json.loads((run / "expected.json").read_text())
    policy = zoo.load("run/last.safetensors")
    observation, _ = policy.make_env().reset(seed=0)
    np.testing.assert_allclose(observation, expected["observation"], atol=1e-6)
    probs = policy.probabilities(observation[None])
    output = policy.predict(observation, deterministic=True)[0] if probs is None else probs[0]
    np.testing.assert_allclose(output, expected["output"], atol=1e-5)
    if "return" in expected:
        score = zoo.evaluate(weights="run", episodes=4)
        # SB3's policies sample with torch, whose draws differ between its versions.
        draws_with_torch = run.name.startswith("sb3") and not score["deterministic"]
        if torch.__version__ >= "2.13" or not draws_with_torch:
            assert score["metrics"]["return"]["mean"] == pytest.approx(expected["return"], rel=0.01)

    result = zoo.resume("run", steps=2 * expected["steps"])
    assert result["steps"] == 2 * expected["steps"]
    again = zoo.train(result["agent"], result["env"], config=run / "config.toml")
    assert again["steps"] == expected["steps"]


def test_every_agent_has_a_run_in_each_format_since_it_was_added():
    agents = {entry.name for entry in registry().entries("agent")}
    for folder, expected in zip(FORMATS, [agents - {"sac", "dqn"}, agents], strict=True):
        stored = {read_config(run / "config.toml")[0]["agent"] for run in folder.glob("*-*")}
        assert stored == expected


def test_weights_from_before_a_setting_existed_keep_its_default_over_a_presets():
    weights = next(run for run in RUNS if run.match("format-1/td3-pendulum"))
    config = zoo.train("td3", "Pendulum-v1", weights=weights, preset="large", dry_run=True)
    assert config["agent"]["observation_epsilon"] == 1e-8


SOCCER_1 = FIXTURES / "format-1/ddpg-soccer/config.toml"  # today's preset has Muon, which is newer


def test_an_older_config_takes_newer_settings_from_the_starting_weights():
    train = partial(zoo.train, "ddpg", "soccer", config=SOCCER_1, progress=False)
    train(out="first", settings={"agent.observation_epsilon": 0.5})
    assert train(weights="first", dry_run=True)["agent"]["observation_epsilon"] == 0.5
