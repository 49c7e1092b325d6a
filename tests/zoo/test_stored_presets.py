"""Stored settings mean the same after the presets have changed."""

import json
import shutil
import tomllib
from functools import partial
from pathlib import Path

import gymnasium
import pytest
import tomli_w

import zoo
import zoo_offline
from zoo.plugins import catalog
from zoo.plugins.registry import registry
from zoo.settings.sections import dotted
from zoo.training.agents import default_settings
from zoo.training.config import INCIDENTAL, read_config

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASE = FIXTURES / "release-0.2.0"
PAIR = "td3", "Pendulum-v1"
SMALL = {"steps": 32, "envs": 2, "evaluations": 1, "eval_episodes": 1}
FIRST = {"agent": {"hidden": [4], "tau": 0.25, "buffer_size": 64}, "run": SMALL}
LATER = {
    "agent": {"hidden": [5], "tau": 0.5, "critic_optimizer": "muon", "observation_epsilon": 1.0},
    "env": {"g": 1.0, "wrappers": "TimeAwareObservation"},
    "run": SMALL | {"steps": 48, "stop_at": 0.0, "eval_fraction": 0.5, "deterministic": False},
}
STORED = [
    FIXTURES / "format-1/td3-pendulum/config.toml",
    FIXTURES / "format-2/td3-pendulum/config.toml",
    RELEASE / "study/best.toml",
    "best.toml of 0.1.0",
]


@pytest.fixture
def presets(monkeypatch):
    """Replaces the catalog's presets: `presets(name=settings)`. Worker processes see none."""

    def replace(*rows, agent="td3", **named):
        rows = [*rows, *({"name": name, "settings": each} for name, each in named.items())]
        tables = {"preset": [{"agent": agent} | row for row in rows]}
        Path("catalog.toml").write_text(tomli_w.dumps(tables))
        monkeypatch.setattr(catalog, "CATALOG", Path("catalog.toml").absolute())

    return replace


def planned(*pair, **arguments):
    config = zoo.train(*(pair or PAIR), dry_run=True, **arguments)
    return dotted({name: config[name] for name in ("agent", "env", "run")})


def stored(run):
    settings = dotted(read_config(Path(run, "config.toml"))[1])
    return {k: v for k, v in settings.items() if k not in (*INCIDENTAL, "run.seed")}


def differences(run, other):
    """Return the settings of `run` that `other` had otherwise, or else had at their default."""
    new, old = stored(run), dotted(default_settings("td3")) | stored(other)
    return {key: value for key, value in new.items() if old.get(key) != value}


def edited(source, change):
    tables = tomllib.loads(Path(source).read_text())
    change(tables)
    Path("edited.toml").write_text(tomli_w.dumps(tables))
    return "edited.toml"


@pytest.fixture(params=STORED, ids=["0.1.0", "format-2", "best-0.2.0", "best-0.1.0"])
def old_file(request):
    if isinstance(request.param, Path):
        return request.param

    def as_best(tables):
        del tables["about"]
        for key in ("seed", "device", "threads", "workers", "checkpoint_every"):
            del tables["run"][key]

    return edited(STORED[0], as_best)


@pytest.mark.parametrize("pair", [PAIR, ("ddpg", "Pendulum-v1"), ("td3", "CartPole-v1")])
def test_an_old_file_takes_nothing_from_todays_preset(presets, old_file, pair):
    presets(continuous=LATER, agent=["td3", "ddpg"])
    config = planned(*pair, config=old_file)
    assert config == planned(*pair, config=old_file, preset="none")
    assert (config["agent.critic_optimizer"], config["run.stop_at"]) == ("adam", "null")


def test_an_old_file_without_one_line_of_its_run_table_is_still_a_stored_one(presets, old_file):
    presets(continuous=LATER)
    config = planned(config=edited(old_file, lambda tables: tables["run"].pop("evaluations")))
    assert (config["agent.critic_optimizer"], config["run.stop_at"]) == ("adam", "null")


def test_a_named_preset_gives_what_an_old_file_lacks(presets):
    presets(later=LATER)
    config = planned(config=STORED[0], preset="later")
    assert (config["agent.critic_optimizer"], config["agent.hidden"]) == ("muon", [4])


def test_a_file_written_by_hand_sits_on_todays_preset(presets):
    presets(later=LATER)
    Path("mine.toml").write_text("[agent]\ntau = 0.125\n[env]\n[run]\nsteps = 7")
    assert planned(config="mine.toml") == planned() | {"agent.tau": 0.125, "run.steps": 7}


def test_a_table_removed_from_an_old_file_comes_from_the_preset(presets):
    presets(later=LATER)
    config = planned(config=edited(STORED[0], lambda tables: tables.pop("run")))
    assert (config["run.steps"], config["agent.critic_optimizer"]) == (48, "adam")
    assert "env.g" not in config


def test_an_old_file_cut_down_to_a_few_settings_sits_on_the_preset(presets):
    presets(later=LATER)
    few = edited(STORED[0], lambda tables: tables.update(agent={"tau": 0.125}, run={"steps": 7}))
    assert planned(config=few) == planned() | {"agent.tau": 0.125, "run.steps": 7}


def test_zoo_asks_if_an_old_file_may_be_either_trimmed_or_whole(presets):
    presets(later=LATER)
    few = edited(STORED[0], lambda tables: tables.update(agent={"tau": 0.125}))
    with pytest.raises(zoo.ZooError, match=r"cannot tell.*--preset none"):
        planned(config=few)
    assert planned(config=few, preset="none")["agent.critic_optimizer"] == "adam"


@pytest.mark.parametrize("later", [{"first": LATER}, {"renamed": LATER}, {}])
def test_a_runs_config_rests_on_the_preset_as_it_was(presets, later):
    presets(first=FIRST)
    before = planned()
    zoo.train(*PAIR, out="run", progress=False)
    presets(**later)
    assert planned(config="run/config.toml") == before
    assert planned(config=edited("run/config.toml", lambda t: t["agent"].pop("tau"))) == before
    assert planned(config=edited("run/config.toml", lambda t: t.pop("agent"))) == before
    assert zoo.train(*PAIR, config="run/config.toml", dry_run=True)["about"]["preset"] == "first"


def test_a_run_from_weights_reruns_as_it_was(presets):
    presets(first=FIRST)
    zoo.train(*PAIR, out="start", progress=False)
    zoo.train(*PAIR, weights="start", out="run", progress=False)
    presets(first=LATER)
    zoo.train(*PAIR, config="run/config.toml", out="again", progress=False)
    last = "last.safetensors"
    assert Path("again", last).read_bytes() == Path("run", last).read_bytes()


def test_a_hub_folders_config_takes_nothing_from_todays_preset(presets):
    presets(first=FIRST)
    before = planned()
    zoo.export(zoo.train(*PAIR, progress=False)["run"], "hub", episodes=1)
    presets(first=LATER)
    after = planned(config="hub/config.toml")
    assert {key for key in before | after if before.get(key) != after.get(key)} <= {*INCIDENTAL}


def test_a_setting_that_a_plugins_agent_gains_keeps_its_default(presets, plug):
    td3 = zoo.lookup("agent", "td3")

    class Mine(td3):
        pass

    plug(agent={"mine": Mine})
    presets(first=FIRST, agent="mine")
    zoo.train("mine", "Pendulum-v1", out="run", progress=False)

    class Gained(td3.Settings):
        bonus: float = 0.0

    Mine.Settings = Gained
    presets(first={"agent": {"bonus": 3.0}}, agent="mine")
    assert planned("mine", "Pendulum-v1")["agent.bonus"] == 3
    assert planned("mine", "Pendulum-v1", config="run/config.toml")["agent.bonus"] == 0


def test_a_config_of_format_1_trains_without_masks_as_it_did():
    source = FIXTURES / "masks-1/config.toml"
    agent, env = map(read_config(source)[0].get, ("agent", "env"))
    if env not in gymnasium.registry:
        pytest.skip(f"the fixture needs {env}")
    assert planned(agent, env, config=source)["env.action_masks"] is False

    def as_best(tables):
        del tables["about"]
        tables["run"].pop("holdout", None)

    with pytest.raises(zoo.ZooError, match=r"env\.action_masks=false to train as it did"):
        planned(agent, env, config=edited(source, as_best))


def sweep(*pair, **arguments):
    """Returns the folders of the sweep's runs, which all have to finish."""
    arguments = {"out": "kept", "jobs": 1, "seeds": 1} | arguments
    runs = zoo.sweep(*(() if "agents" in arguments else pair or PAIR), **arguments)["runs"]
    assert {run["status"] for run in runs} == {"finished"}
    return [run["run"] for run in runs]


tune = partial(zoo.tune, *PAIR, out="kept", jobs=1, recheck=1, seeds=1, progress=False)
CELLS = Path("kept/Pendulum-v1")


@pytest.mark.slow
def test_a_sweep_and_a_study_take_an_old_file_as_it_is(presets):
    presets(later=LATER)
    [run] = sweep(config=STORED[0])
    assert differences(run, STORED[0].parent) == {}
    result = tune(config=STORED[0], ranges={"agent.tau": [0.5, 1]}, trials=1, out="study")
    assert differences("study/trials/trial-0", STORED[0].parent).keys() == {"agent.tau"}
    assert planned(config=result["config"])["agent.critic_optimizer"] == "adam"


@pytest.mark.slow
@pytest.mark.parametrize("later", [{"first": LATER}, {"renamed": LATER}])
def test_a_sweep_gains_seeds_and_values_on_the_preset_it_began_with(presets, later):
    presets(first=FIRST)
    [first] = sweep(grid={"agent.gamma": [0.5]})
    presets(**later)
    runs = sweep(grid={"agent.gamma": [0.5, 0.25]}, seeds=2)
    found = [differences(run, first) for run in runs]
    assert found == [{}, {"agent.gamma": 0.25}] * 2
    assert len(zoo.report("kept")["groups"]) == 2


@pytest.mark.slow
def test_a_sweep_goes_on_with_a_named_preset_that_is_gone(presets):
    presets({"name": "quick", "default": False, "settings": FIRST})
    sweep(preset="quick")
    presets()
    first, second = sweep(preset="quick", seeds=2)
    assert differences(second, first) == {}


@pytest.mark.slow
def test_a_sweep_refuses_what_the_user_changed(presets):
    presets({"name": "other", "default": False, "settings": LATER}, first=FIRST)
    sweep(settings={"agent.tau": 0.125})
    sweep(preset="other", out="named")
    for changed in ({}, {"settings": {"agent.tau": 1}}, {"preset": "other"}, {"out": "named"}):
        with pytest.raises(zoo.ZooError, match="was started with agent"):
            sweep(**changed)


@pytest.mark.slow
def test_a_new_value_that_selects_another_preset_gets_it(presets):
    memory = {"name": "memory", "when": "recurrent", "settings": {"agent": {"gamma": 0.25}}}
    grid = partial(sweep, "a2c", "CartPole-v1", steps=16)
    presets(memory, agent="a2c", plain={"agent": {"gamma": 0.5}})
    grid(grid={"agent.recurrent": [None]})
    presets(memory, agent="a2c", plain={"agent": {"gamma": 0.75}})
    runs = grid(grid={"agent.recurrent": [None, "gru"]})
    assert [stored(run)["agent.gamma"] for run in runs] == [0.5, 0.25]


def test_a_sweep_goes_on_after_its_env_gained_a_setting():
    shutil.copytree(RELEASE / "trained/a2c-snake", run := Path("kept/snake/a2c/seed-0"))
    shutil.copy(edited(run / "config.toml", lambda t: t["env"].pop("radius")), run / "config.toml")
    again = partial(zoo.sweep, "a2c", "snake", out="kept", seeds=2, dry_run=True)
    assert len(again()["runs"]) == 2
    with pytest.raises(zoo.ZooError, match="was started with env settings"):
        again(settings={"env.radius": 1})


@pytest.mark.slow
def test_candidates_go_on_with_the_preset_they_began_with(presets):
    zoo_offline.collect("CartPole-v1", "random", episodes=5, datasets=2, out="data", seed=0)
    presets(first={"agent": {"hidden": [4]}, "run": {"steps": 4}}, agent="bc")
    zoo_offline.candidates("data", "bc", dataset_id=0, out="kept")
    presets(renamed={"agent": {"hidden": [5], "batch_size": 3}, "run": {"steps": 5}}, agent="bc")
    first, second = zoo_offline.candidates("data", "bc", out="kept")["fits"]
    assert (first["skipped"], stored(second["run"])) == (True, stored(first["run"]))


def kept(name):
    shutil.copytree(RELEASE / name, "kept")
    return json.loads(Path("kept/expected.json").read_text())["arguments"]


@pytest.mark.slow
def test_an_old_sweep_gains_seeds_and_values_with_the_settings_it_began_with(presets):
    arguments = kept("sweep") | {"grid": {"agent.gamma": [0.9, 0.5]}}
    presets(renamed=LATER)
    runs = sweep(**arguments, seeds=2)
    found = [differences(run, runs[0]) for run in runs]
    assert found == [{}, {"agent.gamma": 0.5}] * 2
    assert len(zoo.sweep(**arguments, out="kept", seeds=3, dry_run=True)["runs"]) == 6


@pytest.mark.slow
def test_an_old_sweeps_grid_value_is_not_taken_for_its_preset(presets):
    arguments = kept("sweep") | {"grid": {"agent.tau": [0.125]}}
    presets(renamed=LATER)
    [run] = sweep(**arguments)
    found = differences(run, CELLS / "td3,gamma=0.9/seed-0")
    assert found == {"agent.gamma": 0.99, "agent.tau": 0.125}


@pytest.mark.slow
def test_a_sweep_of_format_1_goes_on_with_greedy_actions_and_no_newer_settings(presets):
    shutil.copytree(STORED[0].parent, CELLS / "td3/seed-0")
    presets(continuous=LATER)
    _, second = sweep(seeds=2)
    assert differences(second, STORED[0].parent) == {}
    assert stored(second)["run.deterministic"] is True
    assert [group["seeds"] for group in zoo.report("kept")["groups"]] == [2]
    with pytest.raises(zoo.ZooError, match="critic_optimizer = 'adam', and now it would be 'muon'"):
        zoo.sweep(*PAIR, out="kept", settings={"agent.critic_optimizer": "muon"})


@pytest.mark.slow
@pytest.mark.parametrize("is_old", [True, False])
def test_a_study_goes_on_with_the_settings_and_ranges_it_began_with(presets, monkeypatch, is_old):
    presets(first=FIRST)
    options = {"settings": kept("study")["settings"], "steps": 64} if is_old else {}
    searched = tune(trials=1, **options)["trials"][0]["settings"].keys()
    presets(renamed=LATER)
    monkeypatch.setattr(zoo.lookup("agent", "td3"), "ranges", {"noise_mu": "0..1"})
    result = tune(trials=2, recheck=2, seeds=2, **options)
    assert result["trials"][1]["settings"].keys() == searched
    untuned, runs = "kept/rechecks/untuned/seed-100000", list(Path("kept").rglob("config.toml"))
    assert len(runs) == 2 + 3 * 2
    for run in runs:
        assert differences(run.parent, untuned).keys() <= searched
    assert differences("kept/rechecks/untuned/seed-100001", untuned) == {}
    assert planned(config=result["config"]) == planned(config=result["config"], preset="none")


@pytest.mark.parametrize("agent", [entry.name for entry in registry().entries("agent")])
def test_no_default_has_changed_since_the_release(agent):
    """A file from before a setting existed gets its default, so that may never change."""
    released = json.loads((RELEASE / "defaults.json").read_text())
    today = dotted(default_settings(agent))
    for key, value in dotted({"agent": released.get(agent, {}), "run": released["run"]}).items():
        assert key in INCIDENTAL or today[key] == value, key
