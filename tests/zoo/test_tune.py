import json
import signal
import sys
import time
import tomllib
from pathlib import Path
from typing import ClassVar

import pytest
from optuna.distributions import FloatDistribution, IntDistribution

import zoo
from zoo.experiments.planner import Planner
from zoo.experiments.ranges import Range
from zoo.experiments.study import opened
from zoo.experiments.tuning import Subject
from zoo.plugins.registry import registry
from zoo.settings.sections import sections

QUICK = "--set=env.length=1", "--steps=512", "--set=run.evaluations=2", "--set=run.eval_episodes=1"


def subject(agent="a2c", env="CartPole-v1", **settings):
    return Subject(Planner(agent, env, sections(settings)), "return")


@pytest.mark.parametrize(
    ("key", "spec", "distribution"),
    [
        ("agent.gae_lambda", "0..1", FloatDistribution(0, 1)),
        ("agent.learning_rate", "1e-4 .. 1E-2:LOG", FloatDistribution(1e-4, 1e-2, log=True)),
        ("agent.n_steps", "4..1k", IntDistribution(4, 1000)),
    ],
)
def test_a_range_takes_the_type_of_its_setting(key, spec, distribution):
    assert subject().ranges({key: spec})[key].distribution == distribution


def test_choices_may_be_lists():
    choices = subject().ranges({"agent.hidden": "8,[8,8]"})["agent.hidden"]
    assert list(map(choices.value, choices.distribution.choices)) == [[8], [8, 8]]


@pytest.mark.parametrize("agent", [entry.name for entry in registry().entries("agent")])
def test_declared_ranges_are_valid_settings(agent):
    cls = zoo.lookup("agent", agent)
    assert cls.ranges or cls.needs_data
    for key, spec in cls.ranges.items():
        Range.of(key, spec, lambda key, value: getattr(cls.Settings(**{key: value}), key))


@pytest.mark.slow
def test_a_fixed_setting_is_not_searched():
    assert "agent.gamma" in subject().ranges(None)
    assert "agent.gamma" not in subject(**{"agent.gamma": 0.5}).ranges(None)


@pytest.mark.slow
def test_a_setting_that_has_no_effect_is_not_searched(plug):
    class Mine(zoo.lookup("agent", "a2c")):
        ranges: ClassVar = {
            "gamma": "0.5..1",
            "gae_lambda": "0..1",
            "n_steps": "1,4",
            "log_std_init": "-1..0",
        }

        @classmethod
        def unused_settings(cls, settings, action_space):
            unused = set() if action_space.shape else {"log_std_init"}
            return unused | ({"gae_lambda"} if settings.n_steps == 1 else set())

    plug(agent={"mine": Mine})

    def searched(env, **settings):
        return {key.removeprefix("agent.") for key in subject("mine", env, **settings).ranges(None)}

    assert searched("Pendulum-v1") == Mine.ranges.keys()
    assert searched("CartPole-v1") == {"gamma", "gae_lambda", "n_steps"}
    assert searched("CartPole-v1", **{"agent.n_steps": 1}) == {"gamma"}
    assert "agent.log_std_init" in subject("mine").ranges({"agent.log_std_init": "-1..0"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "fixed", "unused"),
    [
        ("td3", "Pendulum-v1", {}, set()),
        ("td3", "CartPole-v1", {}, {"noise_sigma"}),
        ("sac", "Pendulum-v1", {"temperature_learning_rate": 0}, {"target_entropy"}),
        (
            "dqn",
            "CartPole-v1",
            {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1},
            {"exploration_fraction"},
        ),
        ("ppo", "CartPole-v1", {"n_steps": 1}, {"gae_lambda"}),
        ("sil", "CartPole-v1", {"sil_updates": 0}, {"sil_vf_coef"}),
    ],
)
def test_built_in_agents_search_only_what_has_an_effect(agent, env, fixed, unused):
    expected = zoo.lookup("agent", agent).ranges.keys() - fixed.keys() - unused
    searched = subject(agent, env, **{f"agent.{key}": v for key, v in fixed.items()}).ranges(None)
    assert searched.keys() == {f"agent.{key}" for key in expected}


SPACE = {"x": Range(FloatDistribution(0, 1))}


@pytest.mark.slow
def test_a_resumed_study_continues_open_trials_and_samples_new_values():
    (folder := Path("50% a?b#")).mkdir()
    with opened(folder, SPACE, 0, {}) as study:
        first, second = study.open_trials(2)
        study.finish(first, 1)
        before = [first.params["x"], second.params["x"]]
    with opened(folder, SPACE, 0, {}) as study:
        again, new = [(trial.number, trial.params["x"]) for trial in study.open_trials(3)]
    assert again == (1, before[1])
    assert new[1] not in before
    assert [path.name for path in Path().rglob("*.db")] == ["study.db"]


@pytest.mark.slow
def test_a_trial_below_the_median_is_pruned_after_the_warmup():
    with opened(Path(), SPACE, 0, {}) as study:
        for value, trial in enumerate(study.open_trials(5)):
            for percent in (20, 40, 100):
                study.should_prune(trial, percent, value)
            study.finish(trial, value)
        poor, fair = study.open_trials(7)
        assert [study.should_prune(poor, percent, 1.9) for percent in (20, 40)] == [False, True]
        assert [study.should_prune(fair, percent, 2.1) for percent in (20, 40)] == [False, False]


@pytest.mark.slow
def test_tune_finds_the_best_value_rechecks_it_and_writes_a_config(command, process):
    """The env pays `env.reward` whatever the agent does, so the best trial is known."""
    args = "tune", "a2c", "toys:Clock", *QUICK, "--range=env.reward=0..10.0", "--out=study"
    args += "--recheck=2", "--seeds=2", "--json"
    child = process(*args, "--trials=12", "--steps=6k")
    while not Path("study/trials/trial-2/config.toml").exists():
        assert child.poll() is None, child.communicate()
        time.sleep(0.02)
    child.send_signal(signal.SIGINT)
    stopped = json.loads(child.communicate()[0])
    assert (child.returncode, stopped["best"]) == (130, None)

    result = command(*args, "--trials=12", "--steps=6k")
    trials = result["trials"]
    assert [t["settings"] for t in trials[:3]] == [t["settings"] for t in stopped["trials"][:3]]
    assert {trial["status"] for trial in trials} == {"finished", "pruned"}
    assert len(trials) == 12
    highest = max(trial["settings"]["env.reward"] for trial in trials)
    assert [row["scores"] for row in result["rechecks"][:2]] == [
        [1, 1],
        pytest.approx([highest] * 2),
    ]
    seeds = [
        {tomllib.loads(file.read_text())["run"]["seed"] for file in part.rglob("config.toml")}
        for part in (Path("study/trials"), Path("study/rechecks"))
    ]
    assert len(seeds[0] | seeds[1]) == 12 + 2
    assert [group["seeds"] for group in zoo.report("study")["groups"]] == [2, 2, 2]
    config = zoo.train("a2c", "toys:Clock", config=result["config"], dry_run=True)
    assert (config["env"]["reward"], config["run"]["steps"]) == (highest, 6000)

    assert "run.steps = 6000" in command(*args, "--trials=13", code=2)
    wider = "--trials=13", "--steps=6k", "--range=env.reward=0..20.0"
    assert "the range of env.reward" in command(*args, *wider, code=2)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["trials/trial-0", "rechecks/untuned/seed-100000"])
def test_a_run_that_cannot_be_written_stops_the_study_and_resumes_later(command, run):
    args = "tune", "a2c", "toys:Clock", *QUICK, "--range=env.reward=0..1", "--out=study"
    args += "--trials=2", "--jobs=1", "--recheck=1", "--seeds=1"
    (blocked := Path("study", run, ".partial-checkpoint.safetensors")).mkdir(parents=True)
    output = command(*args, code=2)
    assert "Cannot write" in output
    assert "the same command resumes" in output
    assert Path("study/trials/trial-1").exists() == ("rechecks" in run)
    assert not Path("study/best.toml").exists()
    blocked.rmdir()
    assert [row["status"] for row in command(*args, "--json")["trials"]] == ["finished"] * 2


def test_a_damaged_study_is_named_and_kept(command):
    Path("study").mkdir()
    Path("study/study.db").write_text("x" * 200)
    args = "tune", "a2c", "CartPole-v1", "--trials=1", "--range=agent.gamma=0.5,1", "--out=study"
    assert "not a database" in command(*args, code=2)
    assert Path("study/study.db").read_text() == "x" * 200


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--range=agent.gama=0..1", "Did you mean 'agent.gamma'"),
        ("--range=agent.gamma=0..2", "cannot be 2"),
        ("--range=agent.gamma=1..0", "has to rise"),
        ("--range=agent.gamma=0..1:log", "above 0"),
        ("--range=agent.gamma=0.9", "Write it as"),
        ("--range=agent.gamma=a..b", "needs numbers"),
        ("--range=run.steps=1k,2k", "cannot be tuned"),
        ("--metric=win", "has no 'win'"),
        ("--trials=0", "--trials cannot be 0"),
    ],
)
def test_a_mistake_is_refused_before_any_trial(command, args, message):
    assert message in command("tune", "a2c", "CartPole-v1", "--trials=1", args, "--out=s", code=2)
    assert not Path("s").exists()


def test_without_the_extra_its_install_command_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "'.[tune]'" in command("tune", "a2c", "snake", "--trials=1", "--out=s", code=2)
