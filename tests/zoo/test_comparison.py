import csv
import json
import shutil
import tomllib
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import tomli_w

import zoo
from zoo.results.groups import grouped
from zoo.results.records import Record
from zoo.results.scores import Score, scored_env
from zoo.results.statistics import improvement, interquartile_mean, mean_curve
from zoo.settings.sections import sections
from zoo.training.config import from_toml


def strata(*lists):
    return [np.array(each, float) for each in lists]


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean(strata([100, 1, 2, -50], [3, 4, 6, 9]))["iqm"] == (2 + 3 + 4 + 6) / 4
    assert interquartile_mean(strata([7])) == {"iqm": 7, "ci95": None}


def test_the_bootstrap_resamples_seeds_and_never_tasks():
    assert interquartile_mean(strata([0] * 4, [1] * 4)) == {"iqm": 0.5, "ci95": [0.5, 0.5]}


@pytest.mark.slow
def test_the_95_per_cent_interval_has_about_that_coverage():
    samples = np.random.default_rng(0).normal(size=(200, 20))
    ends = np.array([interquartile_mean([sample])["ci95"] for sample in samples])
    assert 0.89 < ((ends[:, 0] < 0) & (ends[:, 1] > 0)).mean() < 0.99


def test_the_probability_of_improvement_counts_a_tie_as_half():
    # 2 beats 1 and ties with 2, and 3 beats both: 3.5 of 4. The second task is lost outright.
    assert improvement(strata([2, 3]), strata([1, 2]))["probability"] == 3.5 / 4
    both = improvement(strata([2, 3], [0, 0, 0]), strata([1, 2], [1, 1]))
    # One resample in 16 is (2, 2) against (2, 2), and 7 in 16 hold no tie.
    assert both == {"probability": 3.5 / 8, "ci95": [0.25, 0.5]}


def test_a_mean_curve_has_students_interval_and_outlasts_one_short_run():
    x = np.array([0.0, 10])
    at, mean, half_width = mean_curve([(x, x), (x, x + 2), (x / 10, np.ones(2))], points=3)
    assert (at.tolist(), mean.tolist()) == ([0, 5, 10], [1, 6, 11])
    assert half_width == pytest.approx([4.3027 / 3**0.5, 12.706, 12.706], abs=1e-3)


def test_the_mean_while_learning_weighs_each_point_by_its_steps():
    points = np.array([[10, 0, 1], [40, 0, 5]], float)
    assert Record(Path(), {}, {}, {"episodes": {"win": points}}).while_learning("win") == 4


def names(*runs, compare=()):
    records = [
        Record(
            Path(), {"agent": agent, "env": env, "preset": s.pop("preset", "x")}, sections(s), {}
        )
        for agent, env, s in runs
    ]
    return [(g.task, g.method, len(g.records)) for g in grouped(records, compare)]


def test_a_run_from_before_a_setting_joins_those_that_leave_it_null():
    old, new = ("a2c", "snake", {}), ("a2c", "snake", {"agent.novel": None})
    assert names(old, new) == [("snake", "a2c", 2)]


def test_groups_are_named_by_what_differs():
    assert names(
        ("a2c", "snake", {"agent.gamma": 0.9, "run.seed": 0, "run.threads": 1}),
        ("a2c", "snake", {"agent.gamma": 0.9, "run.seed": 1, "run.threads": 2}),
        ("a2c", "snake", {"agent.gamma": 0.5}),
        ("ppo", "snake", {"agent.gamma": 0.7}),
        ("ppo", "maze", {"agent.gamma": 0.1, "agent.n_steps": 1}),
        ("ppo", "maze", {"agent.gamma": 0.2, "agent.n_steps": 2, "preset": "y"}),
    ) == [
        ("snake", "a2c, gamma=0.9", 2),
        ("snake", "a2c, gamma=0.5", 1),
        ("snake", "ppo, preset=x", 1),
        ("maze", "ppo, preset=x", 1),
        ("maze", "ppo, preset=y", 1),
    ]


def test_settings_that_look_alike_still_give_each_group_its_own_name():
    records = [
        Record(Path(name), {"agent": "a2c", "env": "maze"}, sections({"agent.k": k}), {})
        for name, k in (("a", 1), ("b", True))
    ]
    assert [group.method for group in grouped(records)] == ["a2c as in a", "a2c as in b"]


def test_an_env_setting_makes_another_task_unless_it_is_to_be_compared():
    runs = ("a2c", "maze", {"env.size": 6}), ("ppo", "maze", {})
    assert names(*runs) == [("maze, size=6", "a2c", 1), ("maze, size=default", "ppo", 1)]
    together = [("maze", "a2c, size=6", 1), ("maze", "ppo, size=default", 1)]
    assert names(*runs, compare=["env.size"]) == together


@pytest.fixture
def copy(small_run):
    """Return a function that copies the small run with another agent, seed and stored score."""

    def make(folder, agent="a2c", seed=0, score=None, size=6):
        shutil.copytree(small_run, folder)
        config = tomllib.loads(Path(folder, "config.toml").read_text())
        config["about"]["agent"], config["run"]["seed"], config["env"]["size"] = agent, seed, size
        Path(folder, "config.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
        if score is not None:
            stored = Score.of(
                Path(folder), scored_env(Path(folder), from_toml(config)), seed, 2048, 1
            )
            stored.episodes, stored.metrics = 100, {"return": score}
            stored.write(Path(folder))

    return make


@pytest.mark.slow
def test_the_report_scores_groups_pairs_and_all_tasks(copy, command):
    scores = {("low", 6): [0, 1, 2, 3, 4], ("high", 6): [4, 5, 6, 7, 10]}
    scores |= {("low", 7): [100] * 5, ("high", 7): [300] * 5}
    for (agent, size), values in scores.items():
        for seed, score in enumerate(values):
            copy(f"runs/{size}/{agent}/{seed}", agent, seed, score, size)
    result = command("report", "runs", "runs/6", "--json")
    assert [row["iqm"] for row in result["groups"]] == [6, 2, 300, 100]
    assert result["groups"][0]["settings"] == {}
    # Scaled, the middle six of ten are .6 .7 1 1 1 1 for high, and 0 0 0 0 .1 .2 for low.
    assert [row["iqm"] for row in result["overall"]] == pytest.approx([5.3 / 6, 0.3 / 6])
    assert [row["probability"] for row in result["improvement"]] == pytest.approx([0.98, 1, 0.99])
    assert result["warnings"] == []


def test_a_final_score_is_from_fresh_episodes_of_the_weights_that_are_there(copy, train_small):
    copy("run", score=1e9)
    assert zoo.report("run")["groups"][0]["iqm"] == 1e9
    shutil.copy(Path(train_small("other", seed=5)["run"], "best.safetensors"), "run")
    [run] = zoo.report("run")["runs"]
    fresh = zoo.evaluate("snake", "run", seed=2**32)["metrics"]["return"]["mean"]
    assert (run["score_seed"], run["metrics"]["return"]) == (2**32, fresh)


def test_runs_with_different_env_settings_are_compared_once_scored_under_the_same(copy):
    copy("runs/a", size=6)
    copy("runs/b", "ppo", size=7)
    assert "compared with none" in zoo.report("runs", episodes=1)["warnings"][1]
    [pair] = zoo.report("runs", episodes=1, settings={"env.size": 8})["improvement"]
    assert (pair["method"], pair["over"], pair["tasks"]) == (
        "a2c, size=6",
        "ppo, size=7",
        ["snake"],
    )


def test_few_seeds_repeated_seeds_and_damaged_runs_are_named(copy):
    for folder, seed in (("a", 0), ("b", 0), ("c", 1), ("d", 2)):
        copy(f"runs/{folder}", seed=seed)
    Path("runs/c/best.safetensors").write_bytes(b"x")
    Path("runs/d/metrics.jsonl").write_text("[]\n")
    result = zoo.report("runs")
    assert sorted(Path(folder).name for folder in result["left_out"]) == ["b", "c", "d"]
    assert result["warnings"][0].startswith("Too few seeds: a2c on snake has 1.")
    assert result["groups"][0]["ci95"] is None


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_names_stay_text_in_a_page_that_loads_nothing(copy, command):
    hostile = '=1+1"><script>alert(1)</script>{{ 7 * 7 }} $\\bad$ é'
    copy("runs/a", hostile)
    copy("runs/@b", "ppo")
    command("report", "runs", "--out=a b/report.html", "--out=runs.CSV", "--episodes=2")
    page = Page("a b/report.html")
    assert hostile in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a"}
    sources = [attrs["src"].partition(";")[0] for _, attrs in page.tags if "src" in attrs]
    assert sources == ["data:image/svg+xml", "data:image/gif", "data:image/gif"]
    with Path("runs.CSV").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["method"] for row in rows] == ["ppo", f"'{hostile}"]
    assert float(rows[0]["metrics.length"]) >= 3


def test_a_plot_draws_each_group_once_against_time(copy, command):
    for number, agent in enumerate(["a2c", "a2c", "ppo"]):
        copy(f"runs/{number}", agent, number)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        command("plot", "runs", "--x=time", "--metric=length", "--out=a.svg")
    text = Path("a.svg").read_text()
    assert [text.count(f">{label}<") for label in ("a2c (2 runs)", "ppo")] == [1, 1]
    assert text.count(">wall time, s<") == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--out=a.pdf", "ends in .html or .csv"),
        ("--metric=lenght", "Did you mean 'length'"),
        ("--compare=env.sise", "Did you mean 'env.size'"),
        ("--set=env.size=1", "No run could be scored"),
        ("nowhere", "does not exist"),
    ],
)
def test_a_mistake_in_a_report_is_refused(command, small_run, args, message):
    assert message in command("report", small_run, args, code=2)


def test_a_score_from_a_newer_zoo_is_named(copy):
    copy("run")
    Path("run/score.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(zoo.ZooError, match="Upgrade zoo"):
        zoo.report("run")
