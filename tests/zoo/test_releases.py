"""What a release wrote opens, scores the same and resumes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo
from zoo.storage import archive
from zoo.training.config import read_config

RELEASE = Path(__file__).parents[1] / "fixtures/release-0.2.0"
IMPORTS = ["kept_envs"]
pytestmark = pytest.mark.slow


@pytest.fixture
def kept(monkeypatch):
    """Copies a folder of the release to "kept", and returns its expected.json."""
    monkeypatch.syspath_prepend(RELEASE)

    def copy(name):
        shutil.copytree(RELEASE / name, "kept")
        return json.loads(Path("kept/expected.json").read_text())

    return copy


def score(weights):
    return zoo.evaluate(weights=weights, episodes=12, imports=IMPORTS)["metrics"]["return"]["mean"]


def arrays(weights):
    found = {}
    archive.pack(zoo.load(weights, imports=IMPORTS).state_dict(), found)
    return found


def assert_same_weights(weights, released):
    """Another processor rounds differently."""
    reached = arrays(weights)
    for key, array in arrays(released).items():
        np.testing.assert_allclose(reached[key], array, rtol=1e-4, atol=1e-4, err_msg=key)


each_run = pytest.mark.parametrize("name", sorted(p.name for p in RELEASE.glob("trained/*")))


@each_run
def test_a_run_scores_what_the_release_scored(kept, name):
    expected = kept(f"trained/{name}")
    assert score("kept") == pytest.approx(expected["score"], rel=1e-4)


@each_run
def test_a_run_resumes_to_the_weights_that_the_release_reached(kept, name):
    steps = 2 * kept(f"trained/{name}")["steps"]
    assert zoo.resume("kept", steps=steps, imports=IMPORTS, progress=False)["steps"] == steps
    assert_same_weights("kept/last.safetensors", "kept/resumed.safetensors")


@each_run
def test_a_runs_config_trains_the_weights_that_the_release_trained(kept, name):
    """This fails if a newer setting's default is not how zoo worked before."""
    kept(f"trained/{name}")
    about = read_config(Path("kept/config.toml"))[0]
    zoo.train(about["agent"], about["env"], config="kept/config.toml", out="again", progress=False)
    assert_same_weights("again/last.safetensors", "kept/last.safetensors")


def test_a_sweep_keeps_its_scores_and_takes_another_seed(kept):
    expected = kept("sweep")
    runs = zoo.sweep(**expected["arguments"], seeds=2, out="kept", progress=False)["runs"]
    assert [run["metrics"] for run in runs if run["skipped"]] == expected["metrics"]
    assert [run["status"] for run in runs] == ["finished"] * 4
    assert len(zoo.report("kept")["groups"]) == 2


def test_a_study_keeps_its_scores_and_takes_another_trial(kept):
    expected = kept("study")
    result = zoo.tune(**expected["arguments"], trials=2, out="kept", progress=False)
    first, second = result["trials"]
    assert (first, second["status"]) == (expected["trial"], "finished")
    assert result["rechecks"][0] == expected["rechecks"][0]


def test_a_hub_folder_scores_the_same_and_its_config_trains_its_weights(kept):
    assert kept("hub")["score"] == pytest.approx(score("kept"), rel=1e-4)
    zoo.train("sac", "Pendulum-v1", config="kept/config.toml", out="again", progress=False)
    assert_same_weights("again", "kept")
