from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import zoo
from runs import logged, mean, outcome, quick, resumes_exactly
from steered import Shop, WideShop

DEAR = {"run.eval_env.price": 3}


def returns(run, kind):
    return {row["metrics"]["return"] for row in logged(run, kind)}


def test_evaluations_and_the_closing_score_are_from_that_env_and_say_so(command):
    flags = "--steps=1k", "--set=run.eval_env.price=3", "--out=run"
    assert "of the evaluation env (price=3" in command("train", "a2c", "steered:Shop", *flags)
    assert (returns("run", "episodes"), returns("run", "evaluation")) == ({5}, {15})
    (score,) = logged("run", "score")
    assert score["metrics"]["return"] == 15
    assert score["eval_env"] == {"name": None, "settings": {"price": 3}}
    assert mean(zoo.evaluate("run", episodes=2, imports="steered")) == 5


@pytest.mark.parametrize("more", [{"run.workers": True}, {"run.envs": 2}, {"run.eval_envs": 1}])
def test_it_is_never_played_on_copies_of_the_training_env(more):
    run = quick("a2c", "steered:Shop", 256, settings=DEAR | more)
    assert (returns(run["run"], "episodes"), mean(run["score"])) == ({5}, 15)


def test_it_leaves_the_training_as_it_was():
    plain = quick("a2c", Shop, 256, settings={"run.eval_envs": 4})
    apart = quick("a2c", Shop, 256, settings=DEAR)
    assert (
        logged(plain["run"], "update")[-1]["metrics"]
        == logged(apart["run"], "update")[-1]["metrics"]
    )


def test_it_keeps_the_other_settings_and_survives_a_resume_and_a_rerun(stop_at):
    settings = DEAR | {"env.time_limit": 2}
    assert resumes_exactly(stop_at, "a2c", Shop, 512, settings)
    assert returns("whole", "score") == {6}
    zoo.train("a2c", Shop, config="whole/config.toml", out="again", progress=False)
    assert outcome("again") == outcome("whole")


def test_a_factory_has_to_be_passed_again_on_resuming():
    dear = partial(Shop, 4)
    assert mean(quick("a2c", Shop, 256, "run", eval_env=dear)["score"]) == 20
    with pytest.raises(zoo.ZooError, match="Pass that as `eval_env`"):
        zoo.resume("run", imports="steered", steps=512)
    assert (
        mean(
            zoo.resume("run", imports="steered", steps=512, eval_env=dear, progress=False)["score"]
        )
        == 20
    )


def test_a_game_may_be_scored_against_another_opponent_than_it_trains_with():
    settings = {"run.eval_env.opponent": "presser", "run.evaluations": 1}
    run = quick("a2c", "soccer", 256, settings=settings)
    assert run["score"]["opponent"] == "presser"
    assert not any(
        "presser" in name for row in logged(run["run"], "opponents") for name in row["metrics"]
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"run.eval_env.prize": 3}, "Did you mean '.*price'"),
        ({"run.eval_env": WideShop}, "actions of the training env"),
        ({"run.eval_env.frame_stack": 2}, "observations of the training env"),
        ({"run.eval_env": 3}, "an env or a table"),
        (DEAR | {"run.eval_envs": 0}, "cannot borrow"),
    ],
)
def test_an_env_that_cannot_serve_is_refused_before_anything_is_written(settings, cause):
    with pytest.raises(zoo.ZooError, match=cause):
        quick("a2c", Shop, 256, settings=settings)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_sweep_and_its_report_score_there_and_keep_other_runs_apart():
    zoo.sweep("a2c", "steered:Shop", out="runs", seeds=1, steps=256, settings=DEAR, progress=False)
    zoo.train("a2c", "steered:Shop", steps=256, out="runs/plain", progress=False)
    groups = zoo.report("runs", clips=False, imports="steered")["groups"]
    scores = {group["task"]: group["scores"] for group in groups}
    assert scores == {"steered:Shop": [5], "steered:Shop, scored on price=3": [15]}


def test_a_hub_folder_withholds_its_text():
    run = quick("a2c", "steered:Shop", 256, settings=DEAR | {"run.eval_env.data": "patients.csv"})
    zoo.export(run["run"], "hub", imports="steered")
    assert not any(b"patients" in path.read_bytes() for path in Path("hub").iterdir())
    assert "price = 3" in Path("hub/config.toml").read_text()


def shop_of(table):
    return lambda: Shop(float(table["price"].mean()))


@pytest.mark.slow
def test_report_plot_and_export_take_the_factories_again():
    cheap, dear, dearest = (shop_of(pd.DataFrame({"price": [n, n + 2]})) for n in (1, 3, 5))
    for seed in range(2):
        quick("a2c", cheap, 256, f"runs/cheap-{seed}", seed=seed)
    quick("a2c", dear, 256, "runs/dear", eval_env=dearest)
    with pytest.raises(zoo.ZooError, match="`env`"):
        zoo.report("runs")
    groups = zoo.report("runs", env=[dear, cheap], eval_env=dearest)["groups"]
    assert sorted(group["scores"] for group in groups) == [[10, 10], [30]]
    assert Path(zoo.plot("runs", env=[dear, cheap], out="curves.png")).exists()
    zoo.export("runs/dear", "hub", env=dear)
    assert mean(zoo.evaluate(dear, "hub", episodes=1)) == 20


def test_a_report_leaves_out_a_run_that_had_another_factory():
    quick("a2c", partial(Shop, 2), 256, "runs/a")
    quick("a2c", dear := partial(Shop, 4), 256, "runs/b")
    report = zoo.report("runs", env=dear, clips=False)
    assert [group["scores"] for group in report["groups"]] == [[20]]
    assert len(report["left_out"]) == 1


def test_a_factorys_own_arguments_hold_against_those_of_training():
    settings = {"env.price": 2, "env.frame_stack": 2}
    assert (
        mean(quick("a2c", Shop, 64, settings=settings, eval_env=partial(Shop, price=7))["score"])
        == 35
    )


def test_a_report_on_a_third_split_names_no_other(command):
    for price in 3, 4:
        quick("a2c", "steered:Shop", 64, f"runs/{price}", settings={"run.eval_env.price": price})
    words = "report", "runs", "--import=steered", "--set=env.price=9", "--no-clips"
    assert "Scored with env.price=9" in command(*words)
    groups = command(*words, "--json")["groups"]
    assert [(group["task"], group["scores"]) for group in groups] == [("steered:Shop", [45])] * 2
    assert "price=3" in groups[0]["method"]


def test_a_run_that_resumes_with_another_env_says_so_and_is_reported_on_that(caplog):
    def later():
        return Shop(5)

    quick("a2c", Shop, 64, "run", eval_env=(first := partial(Shop, 4)))
    zoo.resume("run", steps=128, env=Shop, eval_env=later, progress=False)
    assert "evaluation env has changed" in caplog.text
    (group,) = zoo.report("run", eval_env=[first, later], imports=Shop, clips=False)["groups"]
    assert (group["task"], group["scores"]) == ("steered:Shop, scored on later()", [25])
