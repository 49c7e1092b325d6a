"""Ending a run at a score, callbacks, and how many points a curve gets."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

import zoo
from runs import logged, outcome, quick
from zoo.results.records import Record
from zoo.storage.metrics_log import read_metrics
from zoo.training.curve import Curve

POLE = "ppo", "CartPole-v1"
OFTEN = {"run.evaluations": 40, "run.eval_episodes": 8}


@pytest.mark.slow
def test_a_run_finishes_at_the_first_evaluation_that_reaches_the_score(command, tmp_path):
    run = zoo.train(*POLE, out="run", settings=OFTEN | {"run.stop_at": 300}, progress=False)
    *earlier, last = logged("run", "evaluation")
    assert all(row["metrics"]["return"] < 300 for row in earlier)
    assert last["metrics"]["return"] >= 300
    assert (run["status"], run["steps"], run["best"]["steps"]) == ("finished", *[last["steps"]] * 2)
    assert run["steps"] < 100_000
    assert command("info", "run", "--json")["status"] == "finished"
    assert Record.read(tmp_path / "run").is_finished

    assert zoo.resume("run", progress=False)["steps"] == run["steps"]
    assert zoo.resume("run", steps="200k", progress=False)["steps"] >= 200_000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run.stop_at=1", "run.evaluations=0"], "needs evaluations"),
        (["run.stop_at=nan"], "finite"),
    ],
)
def test_a_score_that_cannot_stop_a_run_is_refused(command, words, message):
    assert message in command("train", *POLE, *(f"--set={word}" for word in words), code=2)


def test_a_callback_sees_each_row_and_can_only_add_metrics():
    seen = []

    def callback(row):
        seen.append((row["kind"], row["steps"]))
        row["metrics"] |= {"extra": torch.tensor(2.5), "return": -1}
        row["steps"] = None

    quick(*POLE, 1000, "run", settings={"run.evaluations": 1}, callback=callback)
    rows = read_metrics(Path("run"))
    assert [(row["kind"], row["steps"]) for row in rows] == seen
    assert {row["metrics"]["extra"] for row in rows} == {2.5}
    assert all(row["metrics"]["return"] > 0 for row in logged("run", "episodes"))


def test_a_run_that_a_callback_stops_resumes_exactly_whatever_the_callback_draws():
    def callback(row):
        random.random(), torch.rand(1)
        return np.int64(row["steps"]) < 500

    quick(*POLE, 2000, "whole")
    stopped = quick(*POLE, 2000, "parts", callback=callback)
    assert (stopped["status"], 500 <= stopped["steps"] < 1000) == ("stopped", True)
    assert zoo.resume("parts", progress=False)["status"] == "finished"
    assert outcome("parts") == outcome("whole")


@pytest.mark.parametrize("kind", ["episodes", "update", "evaluation", "score"])
@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1"])
def test_an_error_in_a_callback_is_raised(env, kind):
    def callback(row):
        if row["kind"] == kind:
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        quick("ppo", env, 500, "run", settings={"run.evaluations": 1}, callback=callback)
    assert zoo.resume("run", progress=False)["status"] == "finished"


@pytest.mark.parametrize("added", [{"a": "1"}, {"a": np.nan}, {3: 1}, {"a": np.ones(2)}])
def test_a_metric_that_cannot_be_logged_is_named(added):
    with pytest.raises(zoo.ZooError, match="The callback added the metric"):
        quick(*POLE, 500, callback=lambda row: row["metrics"].update(added))


def test_a_callback_has_to_be_a_function():
    with pytest.raises(zoo.ZooError, match="is a list"):
        zoo.train(*POLE, callback=[print])


@pytest.mark.parametrize(
    ("size", "length", "counts"),
    [(None, 250, [4] * 100), (None, 5, [100] * 200), (100, 250, [100] * 4)],
)
def test_long_episodes_get_points_of_fewer_unless_the_size_is_set(size, length, counts):
    curve = Curve(["return", "steps"], size, budget=100_000)
    ends = range(length, 100_001, length)
    points = [point for end in ends for point in curve.add(np.array([[1.0, length]]), end)]
    assert [point["episodes"] for point in points] == counts


@pytest.mark.slow
def test_a_sweep_counts_a_run_that_reached_its_score_as_finished():
    settings = {"run.stop_at": 1, "run.eval_episodes": 2}
    (run,) = zoo.sweep(*POLE, seeds=1, settings=settings, out="sweep", progress=False)["runs"]
    assert run["status"] == "finished"
    assert len(logged(run["run"], "evaluation")) == 1
