import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from PIL import Image

import zoo
from zoo.results.analysis.drawing import draw
from zoo_self_imitation.analyses import ANALYSES

SIL = {"sampled_d": 300, "sampled_r": 100, "used_d": 10, "used_r": 90}
SIL |= {"return_d": 10, "return_r": 270}
LIDER = SIL | {"used_old": 4, "refreshes": 8, "accepted": 2}
LIDER |= {"new": 16, "old": 24, "new_accepted": 10, "old_accepted": 3}


def run(name, rows, agent="lider", env="keydoor", run_settings=None, **settings):
    """Write a run folder whose counters, by step, are `rows`."""
    Path(name).mkdir()
    config = {"about": {"agent": agent, "env": env}, "agent": settings, "run": run_settings or {}}
    Path(name, "config.toml").write_text(tomli_w.dumps(config))
    with Path(name, "metrics.jsonl").open("w") as log:
        for steps, counts in rows.items():
            metrics = {f"count/{key}": value for key, value in counts.items()}
            print(json.dumps({"kind": "update", "steps": steps, "metrics": metrics}), file=log)
    return name


def numbers(name, *runs, **options):
    files = zoo.analyze(*runs, out="out", only=name, **options)["files"]
    return pd.read_csv(files[-1])


def refreshes(pairs):
    return {s: LIDER | {"accepted": won, "refreshes": all_} for s, (won, all_) in pairs.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "means"),
    [
        ("refresh-success", [25]),
        ("refresh-gnew", [5, 1.5, 2, 3]),
        ("old-used", [4, 4, 4]),
        ("batch-usage", [2.5, 22.5]),
        ("sil-usage", [10, 90]),
        ("used-return", [1, 3]),
        ("total-batch-usage", [25]),
        ("total-used-return", [2.8]),
    ],
)
def test_each_formula_matches_its_worked_example(name, means):
    assert numbers(name, run("a", {100: LIDER}))["mean"].tolist() == pytest.approx(means)
    assert {path.stem for path in Path("out").iterdir()} == {f"keydoor-{name}"}


@pytest.mark.slow
def test_runs_on_two_unknown_factories_get_a_figure_each():
    folders = [run(name, {100: LIDER}, env="<factory>") for name in "ab"]
    files = zoo.analyze(*folders, out="out", only="old-used")["files"]
    assert {Path(file).stem for file in files} == {f"factory-as-in-{n}-old-used" for n in "ab"}


@pytest.mark.slow
def test_a_repeated_seed_counts_once_and_other_run_settings_make_another_method(caplog):
    specs = {"a": (1, 0, 8), "copy": (1, 0, 8), "b": (4, 1, 8), "wide": (9, 0, 16)}
    folders = [
        run(
            name,
            refreshes({100: (won, 10)}),
            run_settings={"seed": seed, "envs": envs, "steps": len(name)},
        )
        for name, (won, seed, envs) in specs.items()
    ]
    table = numbers("refresh-success", *folders)
    means = dict(zip(table["method"], table["mean"], strict=True))
    assert means == pytest.approx({"lider, envs=8": 25, "lider, envs=16": 90})
    assert "copy is left out" in caplog.text


@pytest.mark.slow
def test_trials_of_unequal_length_are_aligned_by_step():
    long = run("long", refreshes({100: (0, 0), 200: (1, 10), 400: (9, 30)}))
    short = run("short", refreshes({200: (3, 10), 300: (9, 20)}))
    found = numbers("refresh-success", long, short)
    expected = [[100, 30, np.nan, 1], [200, 20, 200**0.5, 2], [300, 35, 200**0.5, 2]]
    expected.append([400, 30, np.nan, 1])
    np.testing.assert_allclose(found[["steps", "mean", "std", "trials"]], expected)


@pytest.mark.slow
def test_per_interval_curves_have_a_gap_where_nothing_was_counted():
    trial = run("a", refreshes({100: (1, 10), 200: (2, 20), 300: (2, 20), 400: (7, 30)}))
    found = numbers("refresh-success", trial, intervals=4)
    np.testing.assert_allclose(found["mean"], [10, 10, np.nan, 50])
    lines = draw(ANALYSES["refresh-success"], found, "", "").axes[0].lines
    assert [list(line.get_xdata()) for line in lines] == [[100, 200], [400], [400], []]


def test_the_table_is_read_at_2_50_and_100_per_cent_of_each_trial():
    rows = {steps: LIDER | {"used_old": steps // 10} for steps in (20, 500, 1000)}
    found = numbers("old-used", run("a", rows))
    assert found[["share_of_run", "mean"]].to_numpy().tolist() == [[0.02, 2], [0.5, 50], [1, 100]]


@pytest.mark.slow
def test_methods_are_split_by_settings_and_each_env_gets_separate_figures():
    runs = [
        run("a", {9: LIDER}, variant="lider"),
        run("b", {9: LIDER}, variant="lider"),
        run("c", {9: LIDER}, variant="add_all"),
        run("d", {9: SIL}, "sil"),
    ]
    found = numbers("total-batch-usage", *runs, "./a")
    assert dict(zip(found["method"], found["trials"], strict=True)) == {
        "lider, variant=lider": 2,
        "lider, variant=add_all": 1,
        "sil": 1,
    }
    files = zoo.analyze("a", run("e", {9: LIDER}, env="atari/pong"), out="two", only="sil-usage")
    assert [Path(file).name for file in files["files"][::3]] == [
        "keydoor-sil-usage.png",
        "atari-pong-sil-usage.png",
    ]


def test_runs_in_different_units_are_warned_of(caplog):
    plain, squashed = (run(str(t), {9: SIL}, transformed_bellman=t) for t in (False, True))
    numbers("total-used-return", plain, squashed)
    assert "differ in agent.transformed_bellman" in caplog.text


def test_a_name_from_a_run_stays_text_in_a_spreadsheet_and_a_figure():
    found = numbers("total-used-return", run("a", {9: SIL}, r"=$\bad{$"))
    assert found["method"].tolist() == [r"'=$\bad{$"]


@pytest.mark.slow
def test_a_run_without_the_counters_is_named(command, small_run):
    args = "--out=out", "--only=total-batch-usage", "--json"
    result = command("analyze", run("sil", {9: SIL}, "sil"), small_run, *args)
    assert result["skipped"] == {str(small_run): ["total-batch-usage"]}
    assert str(small_run) in command("analyze", small_run, "--out=none", code=2)
    assert "logged in sil" in command("analyze", "sil", "--out=none", "--only=old-used", code=2)
    assert "'sil-usage'" in command("analyze", "sil", "--out=none", "--only=sil-usag", code=2)
    assert not Path("none").exists()


@pytest.mark.slow
def test_real_runs_log_the_counters_of_all_eight_analyses(command):
    settings = {"run.evaluations": 0, "agent.sil_batch_size": 16, "agent.sil_updates": 1}
    runs = [zoo.train(a, "keydoor", steps=4000, settings=settings)["run"] for a in ("sil", "lider")]
    files = [Path(file) for file in command("analyze", *runs, "--out=out", "--json")["files"]]
    assert len(files) == 24
    for png, pdf, csv in zip(files[::3], files[1::3], files[2::3], strict=True):
        assert Image.open(png).width > 600
        assert pdf.read_bytes().startswith(b"%PDF")
        assert pd.read_csv(csv)["trials"].max() == 1


def test_methods_of_unequal_length_share_their_intervals():
    runs = run("a", {400: LIDER}), run("b", {200: SIL}, "sil")
    found = numbers("total-batch-usage", *runs, intervals=4).dropna(subset="mean")
    assert found["steps"].tolist() == [100, 200, 300, 400, 100, 200]


def test_analyze_finds_the_runs_under_a_folder_and_names_a_damaged_log(command):
    Path("sweep").mkdir()
    for seed, won in enumerate((2, 4)):
        run(f"sweep/seed-{seed}", refreshes({10: (won, 8)}))
    assert numbers("refresh-success", "sweep")[["mean", "trials"]].to_numpy().tolist() == [
        [37.5, 2]
    ]
    Path("sweep/seed-1/metrics.jsonl").write_text('{"steps": 10}\n')
    assert "metrics.jsonl is damaged" in command("analyze", "sweep", "--out=none", code=2)


def test_a_run_from_before_a_setting_is_a_trial_of_the_same_method():
    runs = run("old", {10: LIDER}), run("new", {10: LIDER}, novel="null")
    assert numbers("refresh-success", *runs)["trials"].tolist() == [2]
