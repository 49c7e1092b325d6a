"""The compiled forms of the classic-control tasks give way to Gymnasium's code once it changes."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import acrobot, cartpole, mountain_car, pendulum, utils
from gymnasium.envs.registration import WrapperSpec
from gymnasium.wrappers import TimeLimit

import zoo
from zoo_gym import BATCHED
from zoo_gym.batch import Batch


def is_compiled(task):
    return isinstance(zoo.make_vec(task, 1).unwrapped, Batch)


def played(env):
    """Return all that 60 steps give, with the first action throughout."""
    trace = [env.reset(seed=0)[0].ravel()]
    for _ in range(60):
        results = env.step(np.zeros(env.action_space.shape, env.action_space.dtype))
        trace += [np.ravel(each) for each in results[:4]]
    return np.concatenate(trace)


def in_gymnasium(task):
    mode = gymnasium.vector.AutoresetMode.SAME_STEP
    return gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make(task)], autoreset_mode=mode)


def doubles_reward(step):
    @functools.wraps(step)
    def doubled(self, action):
        observation, reward, *rest = step(self, action)
        return observation, 2 * reward, *rest

    return doubled


def then_sets(**attributes):
    def patch(method):
        @functools.wraps(method)
        def patched(self, *arguments, **keywords):
            result = method(self, *arguments, **keywords)
            vars(self).update(attributes)
            return result

        return patched

    return patch


def mocked(step):
    return mock.create_autospec(step, side_effect=doubles_reward(step))


def heavier(make):
    def patched(*arguments, **keywords):
        env = make(*arguments, **keywords)
        env.unwrapped.gravity = 30
        return env

    return patched


@pytest.mark.parametrize("task", BATCHED)
def test_an_unchanged_task_is_compiled_also_after_it_has_been_used(task):
    assert is_compiled(task), "For a new release of Gymnasium, see zoo_gym/followed.py."
    zoo.evaluate(task, "random", episodes=1)
    assert is_compiled(task)


@pytest.mark.parametrize(
    ("task", "owner", "name", "change"),
    [
        ("Acrobot-v1", acrobot.AcrobotEnv, "AVAIL_TORQUE", lambda old: [-5.0, 0.0, 5.0]),
        ("Acrobot-v1", acrobot.AcrobotEnv, "LINK_MASS_2", lambda old: 2.0),
        ("Acrobot-v1", acrobot.AcrobotEnv, "_dsdt", lambda old: lambda *given: [0.1] * 5),
        ("Acrobot-v1", acrobot, "rk4", lambda old: lambda *given: old(*given) / 2),
        ("Acrobot-v1", acrobot, "wrap", lambda old: lambda *given: 0.0),
        ("Acrobot-v1", acrobot, "sin", lambda old: np.tanh),
        ("Pendulum-v1", pendulum, "angle_normalize", lambda old: lambda angle: 1.0),
        ("Pendulum-v1", pendulum, "DEFAULT_X", lambda old: 0.1),
        ("CartPole-v1", cartpole.CartPoleEnv, "step", doubles_reward),
        ("CartPole-v1", cartpole.CartPoleEnv, "step", mocked),
        ("CartPole-v1", cartpole.CartPoleEnv, "__init__", then_sets(gravity=30)),
        ("CartPole-v1", cartpole.CartPoleEnv, "reset", then_sets(tau=0.1)),
        ("CartPole-v1", utils, "maybe_parse_reset_bounds", lambda old: lambda *given: (0, 0.1)),
        ("CartPole-v1", gymnasium, "make", heavier),
        ("CartPole-v1", gymnasium.Wrapper, "step", doubles_reward),
        ("MountainCar-v0", TimeLimit, "step", doubles_reward),
        ("MountainCar-v0", gymnasium.wrappers, "TimeLimit", lambda old: lambda e, n: old(e, 5)),
        (
            "MountainCar-v0",
            mountain_car,
            "MountainCarEnv",
            lambda old: type(old.__name__, (old,), {"step": doubles_reward(old.step)}),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_patch_is_followed_for_as_long_as_it_lasts(monkeypatch, task, owner, name, change):
    unchanged = played(in_gymnasium(task))
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, change(getattr(owner, name)))
        expected = played(in_gymnasium(task))
        assert not np.allclose(expected, unchanged)
        np.testing.assert_allclose(played(zoo.make_vec(task, 1)), expected)
    assert is_compiled(task)


def test_a_constant_that_is_changed_in_place_counts():
    torques = acrobot.AcrobotEnv.AVAIL_TORQUE
    torques[0] *= 2
    try:
        assert not is_compiled("Acrobot-v1")
    finally:
        torques[0] /= 2


@pytest.mark.parametrize(
    ("changes", "stays_compiled"),
    [
        ({"max_episode_steps": 4}, True),
        ({"kwargs": {"sutton_barto_reward": True}}, True),
        ({"entry_point": gymnasium.spec("MountainCar-v0").entry_point}, True),
        ({"entry_point": "toys:Clock"}, False),
        (
            {
                "additional_wrappers": (
                    WrapperSpec("ClipReward", "gymnasium.wrappers:ClipReward", {"max_reward": 0}),
                )
            },
            False,
        ),
    ],
)
def test_the_registered_spec_is_followed(monkeypatch, changes, stays_compiled):
    assert is_compiled("CartPole-v1")
    for name, value in changes.items():
        monkeypatch.setattr(gymnasium.spec("CartPole-v1"), name, value)
    assert is_compiled("CartPole-v1") == stays_compiled
    ours, theirs = played(zoo.make_vec("CartPole-v1", 1)), played(in_gymnasium("CartPole-v1"))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_patch_that_comes_too_late_for_a_compiled_env_is_refused(monkeypatch):
    compiled, plain = zoo.make_vec("Acrobot-v1", 1), zoo.make_vec("gymnasium:Acrobot-v1", 1)
    monkeypatch.setattr(acrobot.AcrobotEnv, "LINK_MASS_2", 2.0)
    with pytest.raises(zoo.ZooError, match="gymnasium:Acrobot-v1"):
        compiled.reset()
    np.testing.assert_allclose(played(plain), played(in_gymnasium("Acrobot-v1")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("envs/classic_control/mountain_car.py", "reward = -1.0", "reward = -3.0", "False -3.0"),
        ("wrappers/common.py", "self._elapsed_steps += 1", "reward *= 2", "False -2.0"),
        ("envs/classic_control/mountain_car.py", "## Description", "Other words\n", "True -1.0"),
    ],
)
def test_an_edit_of_gymnasiums_source_counts_if_it_is_to_the_code(file, old, new, expected):
    ignored = shutil.ignore_patterns("__pycache__", "assets", "img")
    path = Path(shutil.copytree(Path(gymnasium.__file__).parent, "gymnasium", ignore=ignored), file)
    source = path.read_text(encoding="utf-8")
    assert old in source
    path.write_text(source.replace(old, new), encoding="utf-8")
    code = (
        "import zoo; env = zoo.make_vec('MountainCar-v0', 1); env.reset()\n"
        "print(hasattr(env, 'compiled_step'), env.step(env.action_space.sample())[1][0])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == expected, result.stderr


@pytest.mark.slow
def test_a_run_from_the_compiled_form_resumes_on_gymnasiums_code(monkeypatch):
    settings = {"run.envs": 2, "run.eval_episodes": 2, "agent.n_steps": 8}
    zoo.train("a2c", "MountainCar-v0", steps=64, out="run", settings=settings)
    env = mountain_car.MountainCarEnv
    monkeypatch.setattr(env, "step", doubles_reward(env.step))
    assert zoo.resume("run", steps=128)["steps"] == 128
    assert zoo.evaluate(weights="run", episodes=2)["metrics"]["return"]["mean"] == -400
