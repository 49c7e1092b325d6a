import json
import sys
from contextlib import closing
from importlib.util import find_spec

import pytest

import zoo
from runs import mean
from zoo.envs.config import EnvConfig
from zoo.show.game import Game


@pytest.mark.parametrize(
    ("env", "module", "extra"),
    [
        ("LunarLander-v3", "Box2D", "box2d"),
        ("HalfCheetah-v5", "mujoco", "mujoco"),
        ("dm_control/cheetah-run-v0", "dm_control", "dm-control"),
        ("PandaPush-v3", "panda_gym", "panda"),
    ],
)
@pytest.mark.parametrize("words", [["train", "ppo"], ["eval", "--weights=random"], ["info"]])
def test_without_its_extra_the_install_command_is_named(
    command, monkeypatch, env, module, extra, words
):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{extra}]'" in command(*words, env, code=2)


@pytest.mark.parametrize(("env", "width"), [("InvertedPendulum-v5", 64), ("Ant-v5", 128)])
@pytest.mark.parametrize("agent", ["a2c", "ppo", "sac"])
def test_one_recipe_follows_the_size_of_the_robot(agent, env, width):
    config = zoo.train(agent, env, dry_run=True)
    assert config["about"]["preset"] == "continuous"
    assert list(config["agent"]["hidden"]) == [width, width]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "steps", "least"),
    [
        ("ppo", "InvertedPendulum-v5", "40k", 200),  # random play scores about 5
        ("sac", "Hopper-v5", "24k", 150),  # about 17
        ("dqn", "LunarLander-v3", "60k", -100),  # about -180
    ],
)
def test_a_short_run_learns(agent, env, steps, least):
    if env == "LunarLander-v3":
        pytest.importorskip("Box2D")
    settings = {"run.evaluations": 1, "run.eval_episodes": 8}
    run = zoo.train(agent, env, steps=steps, settings=settings, progress=False)
    assert mean(run["score"]) > least


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "module", "steps", "least"),
    [
        ("dm_control/cartpole-balance-v0", "dm_control", "24k", 600),  # random play: about 330
        ("PandaReach-v3", "panda_gym", "6k", -10),  # about -45
    ],
)
def test_a_suite_needs_only_its_id_and_is_learned(process, env, module, steps, least):
    if not find_spec(module):
        pytest.skip(f"{module} has no wheel for this platform")
    words = "--json", "--set=run.evaluations=1", "--set=run.eval_episodes=4"
    output, errors = process("train", "sac", env, f"--steps={steps}", *words).communicate()
    assert mean(json.loads(output)["score"]) > least, errors


@pytest.mark.parametrize(
    ("env", "settings", "camera"),
    [("Ant-v5", {}, 0), ("Ant-v5", {"camera_id": -1}, -1), ("InvertedPendulum-v5", {}, -1)],
)
def test_a_robot_is_shown_by_the_camera_that_tracks_it(env, settings, camera):
    description = EnvConfig(env, settings).resolve().describe()
    with closing(Game(description, zoo.load("random", env=env), True, seed=0)) as game:
        assert game.env.unwrapped.mujoco_renderer.camera_id == camera


def test_deepmind_controls_robots_are_tracked_too():
    pytest.importorskip("dm_control")
    env = "dm_control/cheetah-run-v0"
    description = EnvConfig(env, {}).resolve().describe()
    with closing(Game(description, zoo.load("random", env=env), True, seed=0)) as game:
        assert game.env.unwrapped.render_kwargs["camera_id"] == 0
