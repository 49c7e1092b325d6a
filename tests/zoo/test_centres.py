"""Observations that vary little around a large value are centred before the cast to float32."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import readings
import zoo
from readings import Reading
from runs import quick, resumes_exactly
from zoo.nn import Inputs
from zoo.nn.centres import Centre, Extent, centring_on
from zoo.policies.weights import Weights
from zoo.rl.off_policy_agent import half_mirrored
from zoo.storage import archive

TIMESTAMP, LATITUDE = {"offset": 1.7e9}, {"offset": 48.858, "swing": 1e-6}
RAW = {"agent.normalize_observations": False}


def centred(space, observations, normalize=True):
    extent = Extent(space)
    extent.add(observations, np.arange(len(observations)))
    with centring_on(extent):
        return Inputs(space, normalize)


def stored_centres(run):
    arrays = {}
    archive.pack(Weights.read(Path(run, "last.safetensors")).state, arrays)
    return [array.tolist() for name, array in arrays.items() if "centre" in name]


def test_only_the_entry_that_needs_it_is_centred():
    rows = np.array([[1.7e9 - 1, 3.0, 0.0], [1.7e9 + 1, 3.0, 9e9]])
    inputs = centred(spaces.Box(-np.inf, np.inf, (3,), np.float64), rows)
    expected = np.float32([[-1, 3, 0], [1, 3, 9e9]]).tolist()
    assert inputs.arrays(rows)["vector"].tolist() == expected
    assert inputs.split(torch.from_numpy(rows))["vector"].tolist() == expected


def test_integers_that_even_float64_merges_stay_apart():
    rows = 1_700_000_000_000_000_000 + np.array([[-1], [1]])
    inputs = centred(spaces.Box(0, 2**62, (1,), np.int64), rows)
    assert np.diff(inputs.arrays(rows)["vector"][:, 0]) == 2


def test_the_pixels_of_a_channel_share_their_centre():
    images = np.zeros((1, 40, 40, 2))
    images[..., 0], images[0, 0, 0, 0] = 1e9, 1e9 + 2
    grid = centred(spaces.Box(0, np.inf, (40, 40, 2), np.float64), images).arrays(images)["grid0"]
    assert grid[0, 0, :2].tolist() == [[1, 0], [-1, 0]]


def test_a_large_placeholder_at_the_start_leaves_no_centre_without_a_normaliser():
    space, later = spaces.Box(0, np.inf, (1,), np.float64), np.linspace(0, 1, 300)[:, None]
    inputs, extent = centred(space, np.array([[1e9]]), normalize=False), Extent(space)
    extent.add(np.vstack([[[1e9]], later]), np.arange(301))
    inputs.revise_centres(extent, later)
    assert inputs.arrays(later)["vector"][-1] == 1


def test_weights_without_a_centre_load_without_one():
    space, rows = spaces.Box(0, np.inf, (1,), np.float64), np.array([[1e6]])
    inputs = centred(space, rows)
    inputs.load_state_dict(Inputs(space, True).state_dict())
    assert inputs.arrays(rows)["vector"] == 1e6


def test_mirroring_a_stored_row_allows_for_its_centre():
    # The raw rows are [1001, 2003], which mirror to [2003, 1001].
    vectors = torch.tensor([[1.0, 6.0], [1.0, 6.0]])
    centre = Centre(middle=np.array([1000.0, 2000.0]), scale=np.array([1.0, 2.0]))
    rows = {"vector": vectors, "next vector": vectors, "actions": torch.zeros(2, 1)}
    mirrored = half_mirrored(rows, zoo.Mirror(observation_order=[1, 0]), centre)
    assert mirrored["next vector"].tolist() == [[1003, -1998], [1, 6]]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (TIMESTAMP, {}),
        (TIMESTAMP, {"run.backend": "torch", "run.envs": 1}),
        (TIMESTAMP | {"layout": "dict"}, {}),
        (TIMESTAMP | {"layout": "table"}, {}),
        (TIMESTAMP | {"layout": "table"}, {"agent.network": "cnn"}),
        ({"offset": 1e6, "swing": 0.01}, {}),
        ({"offset": 1_700_000_000_000, "dtype": "int64"}, {}),
        ({"offset": 1e5, "dtype": "float32"}, RAW),
        ({"offset": 1000, "dtype": "float32"}, RAW),
        (LATITUDE, {}),
    ],
)
@pytest.mark.slow
def test_ppo_tells_the_readings_apart(env, settings):
    assert readings.score("ppo", env, settings) == 1


@pytest.mark.slow
@pytest.mark.parametrize("env", [TIMESTAMP, LATITUDE])
@pytest.mark.parametrize(
    "agent", ["a2c", "sil", "lider", "gail", "dqn", "td3", "sac", "bc", "bcq", "cql", "td3bc"]
)
def test_every_other_agent_does_too(agent, env):
    assert readings.score(agent, env) == 1


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["vector", "dict"])
def test_the_centre_goes_with_the_weights(layout):
    onnxruntime = pytest.importorskip("onnxruntime")
    env = Reading(layout=layout, **TIMESTAMP)
    readings.train("ppo", TIMESTAMP | {"layout": layout}, out="run")
    for name in "policy.pt2", "policy.onnx":
        zoo.export("run", out=name, imports=Reading)
    policy, program = zoo.load("run", imports=Reading), torch.export.load("policy.pt2").module()
    session = onnxruntime.InferenceSession("policy.onnx")
    env.reset(seed=0)
    for action, side in enumerate((-1, 1)):
        seen = env.observation(side)
        parts = {"observation": seen} if layout == "vector" else dict(sorted(seen.items()))
        parts = {name: np.asarray(part)[None] for name, part in parts.items()}
        ordered = [torch.from_numpy(parts[each.name]) for each in session.get_inputs()]
        assert policy.predict(seen, deterministic=True)[0] == action
        assert program(*ordered) == session.run(None, parts)[0].item() == action


@pytest.mark.parametrize(("first", "second"), [(TIMESTAMP, {"offset": 1.8e9}), ({}, LATITUDE)])
def test_a_run_from_weights_keeps_their_centre(first, second):
    short = {"agent.n_steps": 4}
    readings.train("ppo", first, short, steps=512, out="first")
    readings.train("ppo", second, short, steps=512, out="second", weights="first")
    expected = [[0, 1.7e9, 0]] if first else []
    assert stored_centres("first") == stored_centres("second") == expected


@pytest.mark.parametrize("steps", [320, 800])  # it stops before and after the latitude is centred
@pytest.mark.parametrize("env", [TIMESTAMP, LATITUDE])
@pytest.mark.parametrize(
    ("agent", "settings"), [("a2c", {}), ("dqn", {"agent.learning_starts": 64})]
)
@pytest.mark.slow
def test_a_centred_run_resumes_exactly(stop_at, agent, settings, env, steps):
    settings = settings | {f"env.{name}": value for name, value in env.items()}
    assert resumes_exactly(stop_at, agent, Reading, steps, settings)
    assert stored_centres("whole") == [[0, pytest.approx(env["offset"]), 0]]


def test_a_network_that_needs_raw_observations_gets_them(plug):
    def raw(shape, hidden, activation):
        return torch.nn.Identity()

    raw.needs_raw_observations = True
    plug(network={"raw": raw})
    settings = {"agent.network": "raw", "agent.n_steps": 4}
    readings.train("a2c", {"offset": 1e5}, settings, steps=64, out="run")
    assert stored_centres("run") == []


@pytest.mark.parametrize("env", ["Hopper-v5", "Humanoid-v5", "Pusher-v5", "Acrobot-v1"])
@pytest.mark.slow
def test_ordinary_tasks_get_no_centre(env):
    if "v5" in env:
        pytest.importorskip("mujoco")
    settings = RAW | {"agent.n_steps": 16, "run.evaluations": 0}
    assert stored_centres(quick("a2c", env, 384, settings=settings)["run"]) == []
