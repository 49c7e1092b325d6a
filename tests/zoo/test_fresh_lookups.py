"""A name means what it means now, whatever it meant in an earlier call of the same process."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import gymnasium
import pytest
from gymnasium.envs.registration import WrapperSpec

import toys
import zoo
from zoo.plugins.env_names import find_env
from zoo.plugins.listing import listing
from zoo.plugins.registry import registry

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")

PAYS = """
import toys
class Pays(toys.Clock):
    def __init__(self):
        super().__init__(length=1, reward={})
"""
SCALES = """
import gymnasium
class Scales(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward * {}
"""
CLIP = WrapperSpec("ClipReward", "gymnasium.wrappers:ClipReward", {"max_reward": -7})


@pytest.fixture(autouse=True)
def _as_found(monkeypatch, tmp_path):
    registry()  # which registers ale-py's ids
    specs = dict(gymnasium.registry)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # it misses an edit in the same second
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    gymnasium.registry.clear()
    gymnasium.registry.update(specs)
    for name in ("lab", "lab_rules", "lab_wrappers"):
        sys.modules.pop(name, None)


def score(env, metric="return", **settings):
    result = zoo.evaluate(env, "random", episodes=2, settings={"env": settings})
    return result["metrics"][metric]["mean"]


def first_reward(env, **settings):
    env = zoo.make_vec(env, 1, **settings)
    env.reset(seed=0)
    return env.step(env.action_space.sample())[1].item()


@pytest.mark.parametrize(
    "name",
    ["Lab-v0", "CartPole-v1", "FrozenLake-v1", "zoo/Snake-v0", "ALE/Pong-v5", "Breakout-v0"],
)
def test_an_id_is_what_was_last_registered(name):
    registry().load_all()
    gymnasium.register(name, toys.Clock, kwargs={"length": 2})
    assert score(name) == 2
    gymnasium.register(name, toys.Clock, kwargs={"length": 5})
    assert score(name) == 5
    gymnasium.register(name, toys.Clock, kwargs={"length": 5}, max_episode_steps=3)
    assert score(name) == 3
    gymnasium.register(name, lambda: toys.Clock(length=1, reward=9))
    assert score(name) == 9


def test_a_loaded_policy_makes_the_env_that_its_id_is_now():
    gymnasium.register("Lab-v0", toys.Clock, kwargs={"length": 2})
    policy = zoo.load("random", "Lab-v0")
    gymnasium.register("Lab-v0", toys.Clock, kwargs={"length": 5})
    assert policy.make_env().unwrapped.length == 5


def test_an_id_that_was_removed_is_unknown():
    gymnasium.register("Lab-v0", toys.Clock)
    zoo.make("Lab-v0")
    del gymnasium.registry["Lab-v0"]
    with pytest.raises(zoo.ZooError, match=r"Unknown env 'Lab-v0'.* write MODULE:Lab-v0"):
        zoo.make("Lab-v0")


def test_ids_that_differ_only_in_letter_case_stay_apart():
    gymnasium.register("Lab-v0", toys.Clock, kwargs={"length": 2})
    gymnasium.register("LAB-v0", toys.Clock, kwargs={"length": 3})
    assert (score("Lab-v0"), score("LAB-v0")) == (2, 3)


def test_an_id_that_is_spelt_like_an_env_of_zoo_has_to_be_told_apart():
    gymnasium.register("Snake", toys.Clock, kwargs={"length": 2})
    with pytest.raises(zoo.ZooError, match="gymnasium:Snake"):
        zoo.make("Snake")
    assert score("gymnasium:Snake") == 2


def test_an_id_of_zoos_own_env_keeps_its_wrappers_and_time_limit():
    gymnasium.register("zoo/Snake-v0", "zoo_snake.env:Snake", additional_wrappers=(CLIP,))
    assert first_reward("zoo/Snake-v0") == -7
    gymnasium.register("Lab-v0", "zoo:make", kwargs={"env": "keydoor"}, max_episode_steps=2)
    assert score("Lab-v0", "steps") == 2


@pytest.mark.parametrize("name", ["snake", "zoo/Snake-v0", "keydoor", "atari/pong"])
def test_a_patched_step_of_zoos_own_env_is_not_skipped_for_its_vector_form(monkeypatch, name):
    env_class = type(zoo.make(name).unwrapped)
    assert find_env(name).vector

    def paying(self, action, step=env_class.step):
        observation, _, *rest = step(self, action)
        return observation, 7.0, *rest

    monkeypatch.setattr(env_class, "step", paying)
    assert first_reward(name) == 7


def test_each_vector_form_of_zoos_own_is_used():
    for entry in registry().entries("env"):
        if entry.vector:
            entry.load(getattr(entry.target, "entry_point", None))
            assert find_env(entry.name).vector


def test_an_atari_id_with_other_arguments_gets_them():
    spec = gymnasium.spec("ALE/Pong-v5")
    gymnasium.register(spec.id, spec.entry_point, kwargs=spec.kwargs | {"obs_type": "ram"})
    assert zoo.make("ALE/Pong-v5").observation_space.shape == (128,)


@pytest.mark.slow
def test_loading_zoo_replaces_no_id_of_the_callers():
    code = (
        "import gymnasium, toys; ids = 'Tennis-v0', 'zoo/Snake-v0'\n"
        "for name in ids: gymnasium.register(name, toys.Clock, kwargs={'length': 4})\n"
        "import zoo; print([zoo.make(name).unwrapped.length for name in ids])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[4, 4]\n", "")


def test_a_reloaded_module_gives_its_new_env_and_wrapper():
    Path("lab.py").write_text(PAYS.format(2))
    Path("lab_wrappers.py").write_text(SCALES.format(10))
    assert first_reward("lab:Pays", wrappers="lab_wrappers:Scales") == 20
    Path("lab.py").write_text(PAYS.format(3))
    Path("lab_wrappers.py").write_text(SCALES.format(100))
    for name in ("lab", "lab_wrappers"):
        importlib.reload(sys.modules[name])
    assert first_reward("lab:Pays", wrappers="lab_wrappers:Scales") == 300


def test_a_class_that_a_plugin_registered_follows_a_reload(plug):
    Path("lab.py").write_text(PAYS.format(2))
    lab = zoo.commands.import_module("lab")
    plug(env={"lab": lab.Pays})
    assert score("lab") == 2
    Path("lab.py").write_text(PAYS.format(3))
    importlib.reload(lab)
    assert score("lab") == 3


def test_a_redefined_agent_has_its_new_settings(monkeypatch):
    cell = (
        "import zoo\nPPO = zoo.lookup('agent', 'ppo')\n"
        "class Mine(PPO):\n    class Settings(PPO.Settings, defaults={{'gamma': {}}}): pass\n"
    )
    monkeypatch.setitem(sys.modules, "lab", lab := ModuleType("lab"))
    for gamma in (0.5, 0.25):
        exec(cell.format(gamma), vars(lab))
        assert zoo.train("lab:Mine", "CartPole-v1", dry_run=True)["agent"]["gamma"] == gamma


def test_a_new_file_is_found_though_its_folder_has_the_same_time_stamp():
    with pytest.raises(zoo.ZooError, match="failed to import"):
        zoo.make("lab:Pays")
    stamp = Path.cwd().stat()
    Path("lab.py").write_text(PAYS.format(2))
    os.utime(".", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert score("lab:Pays") == 2


def test_a_module_and_its_neighbours_come_from_the_folder_that_is_current(tmp_path, monkeypatch):
    for reward in (2, 3):
        (folder := tmp_path / str(reward)).mkdir()
        (folder / "lab.py").write_text("import lab_rules" + PAYS.format("lab_rules.REWARD"))
        (folder / "lab_rules.py").write_text(f"REWARD = {reward}")
    for reward in (2, 3, 2):
        monkeypatch.chdir(tmp_path / str(reward))
        assert score("lab:Pays") == reward
    monkeypatch.chdir(tmp_path)  # as an env may do for its data files
    assert score("lab:Pays") == 2


def test_the_variable_that_limits_threads_is_followed(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    for threads in (2, 4):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        assert zoo.parallel.limit() == threads


def test_the_variable_that_turns_plugins_off_is_followed(monkeypatch):
    zoo.make("FrozenLake-v1")
    with monkeypatch.context() as patch:
        patch.setenv("ZOO_DISABLE_PLUGINS", "tensorboard,gym")
        with pytest.raises(zoo.ZooError, match="turned off"):
            zoo.make("FrozenLake-v1")
    assert zoo.make("FrozenLake-v1").observation_space.n == 16


@pytest.mark.usefixtures("plug")  # which forgets it afterwards
def test_a_plugin_that_is_installed_later_is_found(monkeypatch):
    listing("envs")
    (info := Path("site/zoo_lab-1.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: zoo-lab\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[zoo]\nlab = lab\n")
    hook = "import zoo\n@zoo.hookimpl\ndef zoo_register_envs(register): register('pays', Pays)"
    Path("site/lab.py").write_text(PAYS.format(2) + hook)
    monkeypatch.syspath_prepend("site")
    assert score("pays") == 2


@pytest.mark.parametrize("name", ["lab:Old-v0", "Old-v0"])
def test_an_id_of_old_gym_is_named_as_such(name):
    gym = pytest.importorskip("gym")
    Path("lab.py").write_text("import gym; gym.register('Old-v0', entry_point='lab:Old')")
    with pytest.raises(zoo.ZooError, match=r"old Gym.*GymV26CompatibilityV0\('Old-v0'\)"):
        zoo.evaluate(name, "random", imports="lab")
    del gym.envs.registry["Old-v0"]
