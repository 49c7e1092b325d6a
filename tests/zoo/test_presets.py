"""Presets that extend others, and that scale with the task."""

from itertools import pairwise
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import zoo
from zoo.plugins.catalog import Catalog, Scaled
from zoo.training.config import read_config

FAMILY = """
[[preset]]
name = "parent"
agent = "a"
when = "team"
settings = { agent = { x = 1, y = 2 }, env = { size = 3 } }
scaled.run = { steps = { base = 10, horizon = 1 }, envs = { base = 2, actions = 1 } }

[[preset]]
name = "child"
agent = "a"
env = "snake"
extends = "parent"
settings.run = { steps = 7 }
scaled.agent.y = { base = [1, 2], observations = 1 }

[[preset]]
name = "cousin"
agent = ["b", "c"]
extends = { name = "child", agent = "a", env = "snake" }
settings.agent = { x = 5 }

[[preset]]
name = "mixed"
agent = "b"
extends = [{ name = "parent", agent = "a" }, "cousin"]
settings.env = { size = 9 }

[[preset]]
name = "orphan"
agent = "a"
extends = "orphan"
"""


class Plain(gymnasium.Env):
    def __init__(self, observations=3, actions=1, length=200):
        self.observation_space = spaces.Box(-1, 1, (observations,))
        self.action_space, self.length = spaces.Box(-1, 1, (actions,)), length

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.steps += 1
        observation = np.zeros(self.observation_space.shape, np.float32)
        return observation, 0.0, False, self.steps == self.length, {}


def planned(agent, **env):
    return zoo.train(agent, Plain, settings={f"env.{k}": v for k, v in env.items()}, dry_run=True)


def test_a_preset_has_those_settings_of_its_parent_that_it_does_not_give(tmp_path):
    (path := tmp_path / "catalog.toml").write_text(FAMILY, encoding="utf-8")
    catalog = Catalog()
    [fault] = catalog.read(path, "guest")
    assert "extend" in fault
    assert "orphan" in fault
    cousin = catalog.preset("c", "any", None, None)
    assert cousin.when is None
    assert cousin.sized({"observations": 4, "actions": 3}.get).settings == {
        "agent": {"x": 5, "y": [4, 8]},
        "env": {"size": 3},
        "run": {"steps": 7, "envs": 6},
    }
    mixed = catalog.preset("b", "any", None, "mixed")
    assert mixed.settings == {"agent": {"x": 5}, "env": {"size": 9}, "run": {"steps": 7}}


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        ({"base": 5, "actions": 0.5, "horizon": 1}, 1000),
        ({"base": 50, "actions": 0.5, "multiple": 32}, 96),
        ({"base": 1, "actions": -1, "multiple": 32}, 32),
        ({"base": 0.9, "actions": -0.5, "multiple": 0.01}, 0.45),
        ({"base": 2, "actions": -1, "multiple": 0.1, "log": True}, -0.69),
        ({"base": 3e-4, "actions": -0.5}, 1.5e-4),
        ({"base": [1, 3, 9], "actions": 1, "least": 5, "most": 20}, [5, 12, 20]),
    ],
)
def test_a_scaled_setting_is_a_rounded_power_law(law, expected):
    assert repr(Scaled(**law).value({"actions": 4, "horizon": 100}.get)) == repr(expected)


@pytest.mark.parametrize("agent", ["sac", "td3", "ddpg", "ppo", "a2c"])
def test_the_recipe_has_no_cliff(agent):
    sizes = [[{"observations": n}, {"observations": n + 1}] for n in (7, 63)]
    for pair in [*sizes, *pairwise({"actions": n} for n in range(2, 12))]:
        before, after = (planned(agent, **each)["agent"] for each in pair)
        for key, value in before.items():
            is_number = isinstance(value, int | float | list) and not isinstance(value, bool)
            assert after[key] == (
                pytest.approx(value, rel=0.9, abs=0.4 * ("log" in key)) if is_number else value
            ), key


@pytest.mark.parametrize("env", [{"length": 5000}, {"length": 0, "time_limit": 5000}])
def test_long_episodes_get_a_budget_of_many_episodes_and_several_evaluations(env):
    run = planned("sac", **env)["run"]
    assert run["steps"] == 250 * 5000
    assert run["steps"] * run["eval_fraction"] > 3 * run["eval_episodes"] * 5000


def test_an_env_is_not_played_for_its_horizon_if_the_budget_is_given():
    played = []

    class Costly(Plain):
        def step(self, action):
            played.append(action)
            return super().step(action)

    zoo.train("sac", Costly, steps=100, dry_run=True)
    for_checks = len(played)
    zoo.train("sac", Costly, dry_run=True)
    assert len(played) == 2 * for_checks + 5 * 200


def test_evaluations_that_the_user_asks_for_are_not_thinned_out():
    config = zoo.train("sac", Plain, settings={"run.evaluations": 20}, dry_run=True)
    assert config["run"]["eval_fraction"] == "null"


@pytest.mark.parametrize(("observations", "name"), [(7, "continuous"), (8, "large"), (64, "huge")])
def test_a_plugins_fallback_may_be_for_large_observations(plug, tmp_path, observations, name):
    rows = (f'{{name = "own-{n}", agent = "ppo", when = "{n}"}}' for n in ("large", "huge"))
    (path := tmp_path / "catalog.toml").write_text(f"preset = [{', '.join(rows)}]")
    plug(zoo_register_catalogs=lambda register: register("own", path))
    assert planned("ppo", observations=observations)["about"]["preset"].endswith(name)


@pytest.mark.slow
def test_a_sweeps_new_point_gets_the_settings_for_its_own_size():
    name = f"{__name__}:Plain"
    for sizes in [1], [1, 6]:
        sweep = {"grid": {"env.actions": sizes}, "settings": {"run.evaluations": 0}, "steps": 24}
        zoo.sweep("td3", name, seeds=1, jobs=1, out="sweep", progress=False, **sweep)
    configs = map(read_config, Path("sweep").rglob("config.toml"))
    assert sorted(settings["agent"]["batch_size"] for _, settings in configs) == [128, 512]
