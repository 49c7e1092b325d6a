"""Off-policy evaluation never judges a candidate on an episode that it was fitted on."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import toys
import zoo
import zoo_offline
from runs import outcome
from zoo_offline.agents.transitions import DatasetSampler
from zoo_offline.fitted_episodes import TrainingData, fitted_on

collect = partial(zoo_offline.collect, "CartPole-v1", "random")
candidates = partial(zoo_offline.candidates, agents="bc", steps=1, progress=False)
ope = partial(zoo_offline.ope, steps=1, progress=False)


def counts(*arguments, **options):
    result = ope(*arguments, **options)
    return result["episodes"], result["left_out"]


def test_collect_draws_a_new_seed_that_repeats_it(command):
    first, second = (collect(episodes=3, out=out)["seed"] for out in "ab")
    words = "collect", "CartPole-v1", "--weights=random", "--episodes=3", "--out=again"
    assert f"--seed {first}" in command(*words, "--seed", first)
    a, b, again = zoo.Dataset.read("a", "b", "again")
    assert (a.seed, b.seed) == (first, second)
    assert a.digest == again.digest != b.digest


@pytest.mark.slow
def test_ope_uses_just_the_episodes_that_the_fit_never_saw(command, monkeypatch):
    datasets, init = [], DatasetSampler.__init__
    monkeypatch.setattr(
        DatasetSampler,
        "__init__",
        lambda self, setup, *rest: datasets.append(setup.data) or init(self, setup, *rest),
    )
    collect(episodes=20, out="d")
    candidates("d", out="c")
    [whole], result = zoo.Dataset.read("d"), ope("d", "c", gamma=1)
    assert (len(datasets[-1].lengths), result["episodes"], result["left_out"]) == (16, 4, 16)
    # CartPole pays 1 for each step.
    assert result["logged"]["value"] * 4 == pytest.approx(len(whole) - len(datasets[-1]))
    assert "fitted on them: 16 more" in command("ope", "d", "--candidates=c", "--steps=1")


@pytest.mark.slow
def test_with_no_holdout_only_other_data_will_do(command):
    collect(episodes=5, datasets=2, out="d")
    words = "candidates", "d", "--dataset-id=0", "--agent=bc", "--steps=1", "--out=c"
    command(*words, "--holdout=0")
    assert "fitted on all" in command("ope", "d", "--dataset-id=0", "--candidates=c", code=2)
    assert counts("d", "c") == (5, 5)
    assert command(*words, "--json")["fits"][0]["skipped"]
    assert "was fitted with --holdout 0" in command(*words, "--holdout=0.5", code=2)
    assert "fraction from 0 to below 1" in command(*words, "--holdout=1", code=2)


@pytest.mark.slow
def test_the_record_outlives_the_runs_and_covers_every_fit():
    collect(episodes=10, datasets=2, out="d")
    candidates("d", out="c", holdout=0.5)
    candidates("d", agents="cql", dataset_id=0, out="c")
    for fits in Path("c").glob("*/*/fits"):
        shutil.rmtree(fits)
    shutil.copytree("d", "copy")
    assert counts(["d", "copy"], "c") == (2 + 5, 8 + 5)


@pytest.mark.slow
def test_a_fit_reruns_and_resumes_on_the_same_split():
    collect(episodes=10, out="d")
    run = zoo_offline.fit("d", "bc", steps=10, out="c")["fits"][0]["run"]
    zoo.train("bc", config=f"{run}/config.toml", out="again")
    zoo.train("bc", config=f"{run}/config.toml", settings={"run.holdout": 0}, out="all")
    assert outcome(run)[2] == outcome("again")[2] != outcome("all")[2]
    assert zoo.resume(run, steps=12)["steps"] == 12
    with pytest.raises(zoo.ZooError, match="holds out episodes of --data"):
        zoo.train("a2c", "CartPole-v1", settings={"run.holdout": 0.1})


def test_a_manifest_of_format_1_learns_its_episodes_from_the_fits_data():
    collect(episodes=4, seed=0, out="d")
    candidates("d", out="c", holdout=0)
    manifest = json.loads(Path("c/candidates.json").read_text()) | {"format": 1}
    del manifest["training_data"]
    Path("c/candidates.json").write_text(json.dumps(manifest))
    more = zoo.rollouts("CartPole-v1", "random", episodes=3)
    assert counts(zoo.Dataset.join([*zoo.Dataset.read("d"), more]), "c") == (3, 4)
    shutil.rmtree("d")
    undated = replace(more, env_checksums={})
    with pytest.raises(zoo.ZooError, match=r"not on record.*--assume unseen"):
        ope(undated, "c")
    assert counts(more, "c") == counts(undated, "c", assume="unseen") == (3, 0)


TASKS = {"tiny": toys.cue(), "small": "FrozenLake-v1", "large": "CartPole-v1"}


def play(task, seed, episodes=400):
    """As another library would log it: with no seed and no probabilities."""
    data = zoo.rollouts(TASKS[task], "random", episodes=episodes, seed=seed)
    return replace(data, log_probabilities=None)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("episodes", [30, 400])
def test_independent_data_is_used_whole_though_episodes_are_equal_by_chance(task, episodes):
    source = TrainingData.of(play(task, 0), 0.2)
    for seed in range(1, 6):
        assert not fitted_on(play(task, seed, episodes), [source]).any()


@pytest.mark.parametrize("task", TASKS)
def test_copies_slices_and_supersets_are_recognised_episode_by_episode(task):
    data, other = play(task, 0), play(task, 1, 100)
    sources, fitted = [TrainingData.of(data, 0.2)], ~data.held_out(0.2)
    assert fitted.sum() == 320
    assert fitted_on(replace(data), sources).tolist() == fitted.tolist()
    part = (np.arange(400) >= 150) & (np.arange(400) < 250)
    assert fitted_on(data.select(part), sources).tolist() == fitted[part].tolist()
    superset = zoo.Dataset.join([other, data])
    assert fitted_on(superset, sources).tolist() == [False] * 100 + fitted.tolist()


@pytest.mark.parametrize(("task", "stride"), [("small", 4), ("large", 4), ("large", 150)])
def test_scattered_episodes_of_the_fit_are_recognised(task, stride):
    data, part = play(task, 0), np.arange(400) % stride == 0
    assert fitted_on(data.select(part), [TrainingData.of(data, 0)]).all()


@pytest.mark.slow
def test_the_seed_tells_a_recollection_from_equal_episodes_of_a_deterministic_task():
    log = partial(zoo_offline.collect, toys.cue(), "random")
    log(episodes=100, seed=7, out="d")
    log(episodes=300, seed=7, out="longer")
    log(episodes=300, seed=8, out="independent")
    candidates("d", out="c", holdout=0)
    assert (counts("longer", "c"), counts("independent", "c")) == ((200, 100), (300, 0))

    class Constant(zoo.Policy):
        def act(self, observations, deterministic):
            return np.zeros(len(observations), int)

    policy = Constant(toys.Clock.observation_space, toys.Clock.action_space)
    for out in ("first", "second"):
        zoo_offline.collect(toys.Clock, policy, episodes=50, max_steps=2, out=out)
    candidates("first", out="constant", holdout=0)
    assert counts("second", "constant") == (50, 0)
