"""A dataset means in zoo what it meant where it was written: its env, settings and keys."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from minari.data_collector import EpisodeBuffer

import tasks
import toys
import zoo
import zoo_offline
from zoo.plugins.env_names import same_env

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"agent.batch_size": 2, "run.evaluations": 1, "run.eval_episodes": 1}


@pytest.fixture(autouse=True)
def _own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


def log(env, name="theirs-v0"):
    """Have Minari write one step of `env`."""
    action, first = env.action_space.sample(), env.reset(seed=0)[0]
    episode = EpisodeBuffer(
        observations=np.array([first, env.step(action)[0]]),
        actions=np.array([action]),
        rewards=[0],
        terminations=[False],
        truncations=[True],
    )
    minari.create_dataset_from_buffers(name, [episode], env)
    return name


@pytest.fixture
def dial_package(monkeypatch):
    """A package that registers Dial-v0 when it is imported, and has not been imported yet."""
    Path("dials.py").write_text(
        "import gymnasium\ngymnasium.register('Dial-v0', 'toys:Clock', max_episode_steps=5)"
    )
    monkeypatch.syspath_prepend(".")
    yield
    gymnasium.registry.pop("Dial-v0", None)
    sys.modules.pop("dials", None)


@pytest.mark.parametrize(("limit", "steps"), [(8, 8), (-1, 20)])
def test_settings_carry_over_to_the_id_with_its_module_in_front(dial_package, limit, steps):
    spec = gymnasium.envs.registration.EnvSpec("Dial-v0", "toys:Clock")
    data = log(gymnasium.make(spec, reward=2.0, length=20, max_episode_steps=limit))
    without_env = zoo.train("bc", data=data, steps=1)["run"]
    assert "dials" not in sys.modules
    with_env = zoo.train("bc", "dials:Dial-v0", data=data, steps=1, settings=QUICK)
    assert with_env["monitored"]["metrics"]["return"] == 2 * steps
    for env, run in (("dials:Dial-v0", without_env), ("Dial-v0", with_env["run"])):
        assert zoo.evaluate(env, run, episodes=1)["metrics"]["return"]["mean"] == 2 * steps


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("zoo/Snake-v0", "snake", True),
        ("zoo:zoo/Soccer-v0", "soccer", True),
        ("gymnasium:cartpole-v1", "CartPole-v1", True),
        ("this:Maze-v2", "Maze-v2", True),
        ("gymnasium:Env", "gymnasium.core:Env", True),
        ("CartPole-v0", "CartPole-v1", False),
        ("this:make", "that:make", False),
    ],
)
def test_names_of_one_env_match_and_nothing_is_imported(first, second, same):
    assert same_env(first, second) == same
    assert "this" not in sys.modules


def test_a_dataset_of_zoos_gymnasium_id_brings_its_settings():
    data = log(gymnasium.make("zoo/Snake-v0", size=6, max_episode_steps=9))
    settings = zoo.train("bc", "snake", data=data, dry_run=True)["env"]
    assert (settings["size"], settings["time_limit"]) == (6, 9)


@pytest.mark.slow
def test_an_ale_id_beside_its_dataset_is_ales_own_env_with_the_recorded_settings():
    made = {"obs_type": "ram", "repeat_action_probability": 0.0, "max_episode_steps": 4}
    data = log(gymnasium.make("ale_py:ALE/Pong-v5", **made))
    for trained_on in (None, "ALE/Pong-v5", "ale_py:ALE/Pong-v5"):
        settings = QUICK | {"run.evaluations": int(trained_on is not None)}
        run = zoo.train("bc", trained_on, data=data, steps=1, settings=settings)["run"]
        with zoo.load(run, "ALE/Pong-v5").make_env() as env:
            assert env.unwrapped.ale.getFloat("repeat_action_probability") == 0
        if trained_on != "ale_py:ALE/Pong-v5":  # a file cannot name a module
            assert zoo.evaluate(weights=run, episodes=1)["metrics"]["steps"]["mean"] == 4
    assert zoo.resume(run, env="ALE/Pong-v5", steps=2)["steps"] == 2


@pytest.mark.slow
def test_an_ale_id_stays_zoos_atari_if_only_that_has_the_datas_spaces():
    data = zoo.rollouts("atari/pong", "random", episodes=1, max_steps=1)
    data = replace(data, env="ALE/Pong-v5", env_settings={})
    assert zoo.train("bc", "ALE/Pong-v5", data=data, dry_run=True)["about"]["env"] == "atari/pong"


def test_gymnasiums_wrappers_are_rebuilt_as_minari_rebuilds_them():
    env = wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1", max_episode_steps=4))
    env = wrappers.ReshapeObservation(wrappers.ClipReward(env, 0, 0.25), (2, 2))
    run = zoo.train("bc", "CartPole-v1", data=log(env), steps=1, settings=QUICK)["run"]
    with zoo.load(run).make_env() as env:
        assert (env.reset()[0].shape, env.step(0)[1]) == ((2, 2), 0.25)
    assert zoo.evaluate(weights=run, episodes=2)["metrics"]["return"]["mean"] == 4
    assert zoo.resume(run, steps=2)["steps"] == 2


def test_an_env_whose_wrapper_cannot_be_rebuilt_is_played_only_on_the_users_word(command):
    data = log(wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")))
    assert "NormalizeObservation" in command("train", "bc", "CartPole-v1", "--data", data, code=2)
    command("train", "bc", "--data", data, "--steps=1", "--out=run")
    words = "eval", "CartPole-v1", "--weights=run", "--episodes=1"
    assert "NormalizeObservation" in command(*words, code=2)
    command(*words, "--set=env.wrappers=[]")


def test_a_wrapper_from_a_module_needs_its_import_and_its_arguments(command):
    words = "train", "bc", "CartPole-v1", "--steps=1", "--set=run.eval_episodes=1", "--data"
    data = log(tasks.NoVelocities(gymnasium.make("CartPole-v1")))
    assert "add --import tasks," in command(*words, data, code=2)
    assert command(*words, data, "--import=tasks", "--json")["status"] == "finished"
    data = log(tasks.Bonus(gymnasium.make("CartPole-v1"), 3), "bonus-v0")
    assert "does not record its arguments" in command(*words, data, "--import=tasks", code=2)


@pytest.mark.slow
def test_minari_recovers_the_env_that_zoo_logged():
    settings = {"env.obs_type": "ram", "env.repeat_action_probability": 0.5}
    log_on = partial(zoo_offline.collect, weights="random", episodes=1, max_steps=1)
    log_on("ale_py:ALE/Pong-v5", settings=settings, out="store")
    with minari.load_dataset("random-v0").recover_environment() as env:
        assert env.unwrapped.ale.getFloat("repeat_action_probability") == 0.5


def test_datasets_of_different_envs_are_pooled_only_for_an_env_that_the_user_chose():
    play = partial(zoo.rollouts, "FrozenLake-v1", "random", episodes=5)
    usual, spelled = play(), play(seed=1, settings={"env.is_slippery": True})
    firm = play(seed=2, settings={"env.is_slippery": False})
    assert len(zoo.Dataset.join([usual, spelled]).lengths) == 10
    zoo_offline.candidates(usual, "bc", steps=1, out="c")
    train = partial(zoo.train, "bc", "FrozenLake-v1", data=[usual, firm], dry_run=True)
    for pool in (
        partial(zoo.Dataset.join, [usual, firm]),
        partial(zoo_offline.ope, [spelled, firm], "c"),
        train,
    ):
        with pytest.raises(zoo.ZooError, match=r"different env\.is_slippery"):
            pool()
    assert train(settings={"env.is_slippery": False})["env"] == {"is_slippery": False}
    elsewhere = replace(usual, env="Thaw-v0")
    with pytest.raises(zoo.ZooError, match="on Thaw-v0"):
        zoo.train("bc", data=[elsewhere, firm])
    assert train(data=[elsewhere, firm])["env"] == {"is_slippery": False}


def keyed(*keys):
    """A cue in two nested keys, which come in this order and hold opposite values."""
    inner = spaces.Dict([(key, spaces.Box(0, 1, (1,))) for key in keys])
    space = spaces.Dict([("z", inner), ("a", spaces.Discrete(2, dtype=np.int32))])
    first, second = sorted(keys, key=str)
    cues = [{"z": {first: np.float32([n]), second: np.float32([1 - n])}, "a": 0} for n in (0, 1)]
    return partial(toys.Cue, space, cues, spaces.Discrete(2, dtype=np.int32), [0, 1])


def score(env, weights):
    return zoo.evaluate(env, weights, episodes=20)["metrics"]["return"]["mean"]


@pytest.mark.slow
def test_each_key_keeps_its_values_whatever_their_order():
    env, flipped = keyed("position", "goal"), keyed("goal", "position")
    zoo_offline.collect(env, "random", episodes=200, seed=0, out="data")
    learn = {"steps": 150, "settings": {"agent.learning_rate": 0.01, "agent.hidden": [16]}}
    both = ["data", zoo.rollouts(env, "random", episodes=200)]
    run = zoo.train("cql", env, data=both, **learn)["run"]
    assert score(env, run) == score(flipped, run) == 1

    still = {"agent.learning_rate": 1e-9}
    further = zoo.train("cql", data=both[1], weights=run, steps=1, settings=still)["run"]
    zoo.resume(further, steps=2, data=both[1])
    assert score(env, further) == 1

    zoo_offline.candidates("data", "cql", out="c", **learn)
    [row] = zoo_offline.ope(both[1], "c", steps=1, truth=True, env=env)["candidates"]
    assert row["estimates"]["SNTIS"]["value"] == row["truth"]["value"] == 1


@pytest.mark.slow
def test_gail_and_starting_weights_read_the_keys_in_their_own_order():
    env, flipped = keyed("position", "goal"), keyed("goal", "position")
    data = zoo.rollouts(flipped, "random", episodes=100)
    expert_actions = data.observed(data.rows)["z"]["goal"][:, 0].astype(int)
    settings = {"run.envs": 16, "agent.n_steps": 4, "agent.critic_batch_size": 32}
    settings |= {"agent.critic_rate": 1e-2, "agent.gamma": 0, "agent.ent_coef": 0.1}
    settings |= {"agent.gradient_penalty": 1}
    run = zoo.train(
        "gail", env, data=replace(data, actions=expert_actions), steps=3000, settings=settings
    )
    assert score(env, run["run"]) == 1

    still = {"agent.learning_rate": 1e-9, "run.envs": 2, "agent.n_steps": 4}
    further = zoo.train("ppo", flipped, weights=run["run"], steps=8, settings=still)["run"]
    zoo.resume(further, env=flipped, steps=16)
    assert score(flipped, f"{further}/last.safetensors") == 1


@pytest.mark.parametrize("key", ["arm/angle", 3, "", "."])
def test_a_key_that_minari_cannot_store_is_refused_before_anything_is_written(key):
    env = keyed(key, "goal")
    with pytest.raises(zoo.ZooError, match=f"cannot hold the key {key!r}"):
        zoo_offline.collect(env, "random", episodes=1, out="data")
    assert not Path("data").exists()
    run = zoo.train("bc", env, data=zoo.rollouts(env, "random", episodes=2), steps=1)["run"]
    assert zoo.evaluate(env, run, episodes=2)["episodes"] == 2
