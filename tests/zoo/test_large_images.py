"""A policy scales large images down, and takes them as the env gives them."""

import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import tomli_w
from gymnasium import spaces

import zoo
from zoo.nn import Inputs

BRIEF = {"run.envs": 2, "run.evaluations": 0, "agent.hidden": [16]}


class Lamp(gymnasium.Env):
    """A camera shows a small lamp on the left or on the right, and naming its side pays 1."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        screen=spaces.Box(0, 255, (120, 160, 3), np.uint8), battery=spaces.Box(0, 1, (1,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action == self.side), True, False, {}

    def observe(self):
        screen = np.zeros((120, 160, 3), np.uint8)
        screen[50:62, 30 + 80 * self.side :][:, :12] = 255
        return {"screen": screen, "battery": np.ones(1, np.float32)}


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("shape", "shrunk"),
    [
        ((240, 320, 3), (3, 80, 107)),
        ((4, 210, 160), (4, 105, 80)),
        ((2, 480, 640, 3), (6, 69, 92)),
        ((96, 96, 3), (3, 96, 96)),
        ((2000, 80), (1, 1000, 40)),
        ((10, 10, 4), (4, 10, 10)),
    ],
)
def test_an_image_shrinks_by_the_factor_that_brings_it_nearest_to_the_size(shape, shrunk):
    inputs = Inputs(image(*shape), image_size=84)
    assert inputs.shapes == {"grid0": shrunk}
    assert inputs(inputs.tensors(np.zeros((2, *shape), np.uint8)))["grid0"].shape == (2, *shrunk)


def test_each_pixel_is_the_mean_of_its_block_and_the_edges_count():
    pixels = np.zeros((1, 9, 9), np.uint8)
    pixels[0, :2, :2], pixels[0, 2, 3], pixels[0, 8, 8], pixels[0, 8, 0] = 255, 103, 7, 100
    expected = np.zeros((1, 5, 5), np.uint8)
    expected[0, 0, 0], expected[0, 1, 1], expected[0, 4, 4], expected[0, 4, 0] = 255, 26, 7, 50
    stored = Inputs(image(9, 9), image_size=4).arrays(pixels)["grid0"]
    np.testing.assert_array_equal(stored, expected, strict=True)
    floats = Inputs(spaces.Box(0, 1, (9, 9)), image_size=4).arrays(pixels / 255)["grid0"]
    assert floats[0, 1, 1] == pytest.approx(103 / 4 / 255)


@pytest.mark.parametrize(("preset", "side"), [(None, 42), ("none", 84)])
def test_a_new_run_shrinks_unless_it_is_told_not_to(preset, side):
    def size(settings):
        planned = zoo.train("ppo", Lamp, preset=preset, settings=settings, dry_run=True)
        return planned["agent"]["image_size"]

    assert (size({}), size({"agent.image_size": 0})) == (side, 0)


@pytest.mark.slow
def test_a_config_from_before_the_setting_reruns_at_full_size_and_a_trimmed_one_does_not():
    zoo.train("a2c", Lamp, steps=10, out="run", settings=BRIEF)
    config = tomllib.loads(Path("run/config.toml").read_text())
    del config["agent"]["image_size"]
    Path("trimmed.toml").write_text(tomli_w.dumps(config))
    del config["about"]["preset_settings"]
    Path("old.toml").write_text(tomli_w.dumps(config))
    for name, size in ("trimmed.toml", 42), ("old.toml", 0):
        assert zoo.train("a2c", Lamp, config=name, dry_run=True)["agent"]["image_size"] == size


@pytest.mark.slow
def test_dqn_learns_from_shrunk_frames_and_its_export_takes_the_raw_ones():
    settings = BRIEF | {"agent.learning_starts": 100, "agent.image_size": 40}
    zoo.train("dqn", Lamp, steps=600, out="run", settings=settings, progress=False)
    assert zoo.evaluate(Lamp, "run", episodes=20)["metrics"]["return"]["mean"] == 1
    assert Path("run/best.safetensors").stat().st_size < 500_000

    zoo.export("run", "policy.onnx", env=Lamp)
    session, env = onnxruntime.InferenceSession("policy.onnx"), Lamp()
    for seed in range(6):
        observation = env.reset(seed=seed)[0]
        given = {
            port.name: observation[port.name.split(".")[-1]][None] for port in session.get_inputs()
        }
        assert session.run(None, given)[0].tolist() == [env.side]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "sil", "ddpg", "bc", "cql"])
def test_each_kind_of_agent_shrinks_and_resumes_exactly(agent, stop_at):
    settings = BRIEF | {"agent.image_size": 40}
    settings |= {"agent.learning_starts": 8} if agent == "ddpg" else {}
    settings |= {"agent.n_steps": 4} if agent == "ppo" else {}
    settings |= {"agent.sil_batch_size" if agent == "sil" else "agent.batch_size": 8}
    data = zoo.rollouts(Lamp, "random", episodes=8) if agent in ("bc", "cql") else None
    given = {"steps": 40, "settings": settings, "data": data, "progress": False}
    zoo.train(agent, Lamp, out="whole", **given)
    with stop_at(20):
        assert zoo.train(agent, Lamp, out="parts", time="1h", **given)["status"] == "out of time"
    zoo.resume("parts", env=Lamp, data=data, progress=False)
    assert (
        Path("whole/last.safetensors").read_bytes() == Path("parts/last.safetensors").read_bytes()
    )
    whole = zoo.load("whole")
    assert getattr(whole, "network", whole).inputs.shapes["grid0"] == (3, 40, 54)


class LampAndDial(Lamp):
    """The side is named by the sign of a number."""

    action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        return super().step(action[0] > 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "steps"),
    [
        ("a2c", Lamp, 2500),
        ("ppo", Lamp, 4000),
        ("dqn", Lamp, 1600),
        ("ddpg", Lamp, 1600),
        ("td3", LampAndDial, 3200),
        ("sac", LampAndDial, 3200),
    ],
)
def test_each_fallback_for_images_learns_with_no_options(agent, env, steps):
    run = zoo.train(agent, env, steps=steps, progress=False)
    assert run["score"]["metrics"]["return"]["mean"] > 0.95
