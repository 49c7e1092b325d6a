"""Settings within settings: one key changes, the others stay, and a typo is named."""

import dataclasses
import re
from functools import partial
from types import MappingProxyType

import gymnasium
import pydantic
import pytest

import toys
import zoo
from zoo.envs.config import EnvConfig


def table():
    return {"duration": 40, "road": {"lanes": 4, "size": 9}}


DEFAULT = table()


class Plain(toys.Clock):
    def __init__(self, config=DEFAULT):
        super().__init__(length=2)
        self.config = config


class Inherits(Plain):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class Open(Plain):
    def __init__(self, **kwargs):
        super().__init__(kwargs.get("config"))


@dataclasses.dataclass
class FromFactory(toys.Clock):
    config: dict = dataclasses.field(default_factory=table)


class Declares(Plain):
    class Settings(zoo.Settings):
        config: dict = pydantic.Field(default_factory=table)


class Shaped(gymnasium.Wrapper):
    def __init__(self, env, bonus=MappingProxyType({"speed": 1})):
        super().__init__(env)


@pytest.fixture(
    params=[
        Plain,
        Inherits,
        FromFactory,
        Declares,
        partial(Plain, config=MappingProxyType(DEFAULT)),
        partial(lambda **kwargs: Open(**kwargs), config=DEFAULT),
        (Plain, {"config": DEFAULT}),
        (lambda **kwargs: Open(**kwargs), {"config": DEFAULT}),
        (Inherits, {}),
    ]
)
def env(request):
    """An env whose `config` is `table()`, in each of the ways to say so."""
    if isinstance(request.param, tuple):
        gymnasium.register("Nested-v0", request.param[0], kwargs=request.param[1])
    yield "Nested-v0" if isinstance(request.param, tuple) else request.param
    gymnasium.registry.pop("Nested-v0", None)


def config_of(env, settings):
    return zoo.make(env, **settings).unwrapped.config


def test_one_key_changes_and_neither_the_others_nor_the_default_do(env):
    config = config_of(env, {"config.road.lanes": 2})
    assert config == {"duration": 40, "road": {"lanes": 2, "size": 9}}
    config_of(env, {"config.duration": 1})["road"].clear()
    assert table() == DEFAULT


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("duraton", "duration"),
        ("Duration", "duration"),
        ("raod.lanes", "road"),
        ("road.lane", "road.lanes"),
        ("road.szie", "road.size"),
    ],
)
def test_a_likely_typo_is_named(env, typed, meant):
    with pytest.raises(zoo.ZooError, match=re.escape(f"Did you mean 'env.config.{meant}'?")):
        config_of(env, {f"config.{typed}": 5})


def test_a_new_key_is_added_and_a_similar_one_beside_the_old(env):
    assert config_of(env, {"config.wind": 3}) == table() | {"wind": 3}
    both = {"config.durations": 5, "config.duration": 40}
    assert config_of(env, both) == table() | {"durations": 5}


def test_a_key_changes_a_table_that_is_given_too():
    settings = {"config.road.lanes": 1, "config.road": {"size": 2}, "config": {"duration": 3}}
    assert config_of(Plain, settings) == {"duration": 3, "road": {"lanes": 1, "size": 2}}


def test_a_key_that_is_a_number_is_found():
    assert config_of(partial(Plain, config={1: 0, 2: 0}), {"config.1": 5}) == {1: 5, 2: 0}


class Road(pydantic.BaseModel):
    lanes: int = 4
    size: int = 9


@dataclasses.dataclass(frozen=True)
class Config:
    duration: int = 40
    road: Road = dataclasses.field(default_factory=Road)


@pytest.mark.parametrize(
    ("key", "advice"), [("road.lane", "mean 'env.config.road.lanes'"), ("wind", "duration, road")]
)
def test_a_dataclass_or_a_model_takes_no_new_key(key, advice):
    with pytest.raises(zoo.ZooError, match=f"Unknown setting 'env.config.{key}'.*{advice}"):
        config_of(partial(Plain, config=Config()), {f"config.{key}": 1})


def test_a_declared_model_keeps_the_other_values_of_its_default():
    class Paved(Plain):
        class Settings(zoo.Settings):
            config: Road = Road(size=1)

    assert config_of(Paved, {"config.lanes": 2}) == {"lanes": 2, "size": 1}


def test_an_env_that_empties_its_table_leaves_that_of_the_next_copy():
    def pays(config=DEFAULT):
        return toys.Clock(length=1, reward=config.pop("duration", 0))

    result = zoo.evaluate(pays, "random", episodes=4, settings={"env.config.duration": 5})
    assert result["metrics"]["return"]["mean"] == 5


def test_a_wrapper_that_empties_its_table_leaves_that_of_the_next_copy():
    class Pays(gymnasium.RewardWrapper):
        def __init__(self, env, config):
            super().__init__(env)
            self.pay = config.pop("pay", 0)

        def reward(self, reward):
            return self.pay

    env = zoo.make_vec(Plain, 3, wrappers=[{"name": Pays, "config": {"pay": 5}}])
    env.reset(seed=0)
    assert env.step(env.action_space.sample())[1].tolist() == [5, 5, 5]


def test_a_misspelt_argument_of_a_wrapper_is_named():
    with pytest.raises(zoo.ZooError, match=r"Did you mean 'ClipReward\.max_reward'"):
        zoo.make(Plain, wrappers=[{"name": "ClipReward", "max_rewrad": 1}])


@pytest.mark.slow
def test_a_run_with_a_new_key_like_an_old_one_resumes():
    settings = {"env.config.durations": 5, "env.config.duration": 40, "run.evaluations": 0}
    zoo.train("a2c", Plain, steps=64, out="run", settings=settings | {"run.envs": 2})
    assert zoo.resume("run", env=Plain, steps=1024)["steps"] >= 1024


@pytest.mark.parametrize(
    "use",
    [
        lambda env, settings: zoo.make(env, **settings),
        lambda env, settings: zoo.train("a2c", env, settings={"env": settings}, dry_run=True),
        lambda env, settings: zoo.evaluate(env, "random", settings={"env": settings}),
    ],
)
@pytest.mark.parametrize(
    ("env", "settings", "meant"),
    [
        (Plain, {"config": {"road": {"lane": 1}}}, "env.config.road.lanes"),
        (Inherits, {"confg": {}}, "env.config"),
        (Open, {"timelimit": 5}, "env.time_limit"),
        (partial(Open, friction=1), {"fricton": 2}, "env.friction"),
        (Plain, {"wrappers": [{"name": Shaped, "bonus": {"spede": 2}}]}, "Shaped.bonus.speed"),
    ],
)
def test_a_typo_is_named_in_a_whole_table_and_among_open_arguments(use, env, settings, meant):
    with pytest.raises(zoo.ZooError, match=f"Did you mean '.*{meant}'"):
        use(env, settings)


def test_what_a_file_has_recorded_is_never_taken_for_a_typo():
    recorded = EnvConfig("<factory>", {"config": {"duraton": 5}}, Plain)
    assert recorded.resolve().make().unwrapped.config == {"duraton": 5}


@pytest.mark.slow
def test_a_dataclass_stays_one_also_in_a_run_that_is_opened_again():
    env, expected = partial(Plain, config=Config()), Config(40, Road(lanes=2))
    assert config_of(env, {"config.road.lanes": 2}) == expected
    settings = {"env.config.road.lanes": 2, "run.envs": 2, "run.evaluations": 0}
    zoo.train("a2c", env, steps=64, out="run", settings=settings)
    assert zoo.load("run", env).make_env().unwrapped.config == expected


class Highway(Plain):
    def __init__(self, config=None):
        super().__init__(self.default_config() | (config or {}))

    default_config = staticmethod(table)


@pytest.mark.parametrize("typo", [{"config.duraton": 5}, {"config": {"duraton": 5}}])
def test_the_keys_of_default_config_show_a_typo_and_are_not_recorded(typo):
    with pytest.raises(zoo.ZooError, match=r"Did you mean 'env\.config\.duration'"):
        EnvConfig.of(Highway, typo).resolve()
    settings = EnvConfig.of(Highway, {"config.duration": 5}).resolve().settings
    assert settings["config"] == {"duration": 5}
