"""Runs are pooled only if their env, agent and starting weights are known to be the same."""

import re
import shutil
import tomllib
from functools import partial
from pathlib import Path

import gymnasium
import matplotlib
import pytest
import tomli_w
from gymnasium import spaces
from torch import nn

import zoo
from zoo.results.groups import grouped
from zoo.results.namesakes import told_apart
from zoo.results.records import Record, find

PPO = zoo.lookup("agent", "ppo")


class Wage(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)
    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, wage=1.0):
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.wage, True, False, {}


def train(env, out, seed, agent="ppo", **options):
    settings = {"run.envs": 2, "run.evaluations": 0, "run.backend": "torch"}
    settings |= {"agent.n_steps": 4, "agent.batch_size": 8, **options.pop("settings", {})}
    out = f"runs/{out}"
    zoo.train(agent, env, steps=8, seed=seed, out=out, settings=settings, progress=False, **options)


def groups():
    records = told_apart([Record.read(folder) for folder in find(["runs"])])
    return [(group.task, group.method, len(group.records)) for group in grouped(records)]


def plotted(command, *words):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        command("plot", "runs", "--metric=return", "--out=a.svg", *words)
    return re.findall(r">([^<>]*(?:ppo|as in)[^<>]*)</text>", Path("a.svg").read_text())


def in_a_cell(wage):
    return type(
        "Cell", (Wage,), {"__module__": "__main__", "wage": wage, "__init__": lambda _: None}
    )


def registered(wage):
    gymnasium.register("Wage-v0", Wage, kwargs={"wage": wage})
    return "Wage-v0"


def made_by_id(wage):
    registered(wage)
    return lambda: gymnasium.make("Wage-v0")


@pytest.mark.slow
def test_an_edited_network_is_another_method():
    for seed, width in enumerate([3, 3, 5]):
        cell = {"__name__": "__main__", "nn": nn}
        exec(f"def mine(shape, *_): return nn.Linear(shape[0], {width})", cell)
        train(Wage, seed, seed, settings={"agent.network": cell["mine"]})
        if seed == 1:
            train(Wage, "mlp", seed)
            assert not any("as in" in method for _, method, _ in groups())
    assert sorted(count for *_, count in groups()) == [1, 1, 2]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Overriding")
@pytest.mark.parametrize(
    "env",
    [lambda w: lambda: Wage(w), lambda w: partial(Wage, w), in_a_cell, registered, made_by_id],
)
def test_seeds_of_one_env_are_pooled_and_its_namesake_is_not(env, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Wage-v0", gymnasium.spec("CartPole-v1"))
    for seed, (out, wage) in enumerate([("low/0", 1.0), ("high", 2.0), ("low/1", 1.0)]):
        train(env(wage), out, seed)
    found = [(task.partition(" as in ")[2], count) for task, _, count in groups()]
    assert found == [("high", 1), ("low/0", 2)]


@pytest.mark.slow
def test_the_plot_labels_each_env_unless_the_user_says_that_they_are_one(command):
    train(lambda: Wage(1), "a", 0)
    train(lambda: Wage(2), "b", 1)
    assert plotted(command) == ["&lt;factory&gt; as in a", "&lt;factory&gt; as in b", "ppo"]
    shutil.copytree("runs/b", "runs/copy")
    assert plotted(command, "--assume-same") == ["ppo (2 runs)"]


@pytest.mark.slow
def test_agents_and_starting_weights_of_one_name_are_told_apart():
    for seed, rate in enumerate([1, 1, 2]):
        agent = type("Mine", (PPO,), {"__module__": "__main__", "rate": rate})
        train(Wage, seed, seed, agent)
    found = [(method.partition(":")[2], count) for _, method, count in groups()]
    assert found == [("Mine as in 0", 2), ("Mine as in 2", 1)]

    Path("runs").rename("earlier")
    for seed, source in enumerate([0, 0, 1]):
        shutil.copy(f"earlier/{source}/best.safetensors", "start.safetensors")
        train(Wage, seed, seed, weights="start.safetensors")
    assert [count for *_, count in groups()] == [2, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("env", "counts"), [(lambda: Wage(), [1, 1, 1]), ("FrozenLake-v1", [3])])
def test_runs_without_checksums_are_pooled_only_by_a_name_that_says_something(env, counts):
    for seed in range(3):
        train(env, seed, seed)
    for path in (Path("runs/0/config.toml"), Path("runs/1/config.toml")):
        config = tomllib.loads(path.read_text())
        del config["about"]["checksums"]
        path.write_text(tomli_w.dumps(config))
    assert [count for *_, count in groups()] == counts


@pytest.mark.slow
def test_a_report_compares_settings_of_one_env_and_refuses_its_edited_self(monkeypatch):
    for seed, wage in enumerate([1.0, 3.0]):
        train(Wage, seed, seed, settings={"env.wage": wage})
    report = partial(zoo.report, "runs", episodes=1, compare="env.wage", imports=Wage)
    assert [(row["task"], row["iqm"]) for row in report()["groups"]] == [
        (f"{__name__}:Wage", 1),
        (f"{__name__}:Wage", 3),
    ]
    monkeypatch.setattr(Wage, "step", lambda self, action: (0, 9.0, True, False, {}))
    with pytest.raises(zoo.ZooError, match=r"code of .*Wage changed"):
        report()
    assert report(assume_same=True)["groups"][0]["iqm"] == 9


def test_data_of_two_envs_of_one_name_trains_only_for_a_named_env():
    data = [zoo.rollouts(partial(Wage, wage), "random", episodes=1) for wage in (1, 2)]
    with pytest.raises(zoo.ZooError, match="different code"):
        zoo.train("bc", data=data, dry_run=True)
    assert zoo.train("bc", lambda: Wage(), data=data, dry_run=True)["about"]["data_sha256"]


@pytest.mark.slow
def test_seeds_that_are_added_to_an_older_sweep_join_it():
    for seed, out in enumerate(["sweep/seed-0", "sweep/seed-1", "apart"]):
        train(Wage, out, seed)
    for path in (Path("runs/sweep/seed-0/config.toml"), Path("runs/apart/config.toml")):
        config = tomllib.loads(path.read_text())
        del config["about"]["checksums"]
        path.write_text(tomli_w.dumps(config))
    assert [count for *_, count in groups()] == [1, 2]
