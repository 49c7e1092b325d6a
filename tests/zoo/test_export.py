"""Exported files act as their policies do, on raw observations and with no help from zoo."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import tasks
import toys
import zoo
from runs import quick
from zoo.plugins.registry import registry
from zoo.policies.weights import Weights
from zoo_actor_critic.policy import ActorCriticPolicy

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"
RUNS = "ppo-pendulum", "bc-cartpole", "bcq-cartpole", "td3bc-pendulum", "td3-pendulum"
RUNS += "sac-pendulum", "dqn-cartpole", "sb3-a2c-cartpole", "sb3-ppo-pendulum", "sb3-dqn-cartpole"
RUNS += "sb3-ddpg-pendulum", "sb3-td3-pendulum", "sb3-sac-pendulum"


def exported(weights, **arguments):
    """Export to ONNX, and return a function from named inputs to outputs."""
    zoo.export(weights, "policy.onnx", **arguments)
    session = onnxruntime.InferenceSession("policy.onnx")
    return lambda **inputs: session.run(None, inputs)


def untrained(env, **config):
    """Return a policy whose actions vary widely with its observations."""
    torch.manual_seed(0)
    policy = ActorCriticPolicy(env().observation_space, env().action_space, hidden=[8], **config)
    torch.nn.init.normal_(policy.network.actor.weight)
    return policy


def names(result):
    return [port["name"] for port in result["inputs"]]


@pytest.mark.parametrize("run", RUNS)
def test_each_kind_of_policy_acts_the_same_on_other_observations_and_batch_sizes(run):
    policy, model = zoo.load(FIXTURES / run), exported(FIXTURES / run)
    for count in (1, 2, 700):
        shape = count, *policy.observation_space.shape
        observation = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
        (actions,) = model(observation=observation)
        assert actions.dtype == policy.action_space.dtype
        expected = policy.predict(observation, deterministic=True)[0]
        np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_those_runs_and_the_masked_ones_cover_every_policy():
    kinds = {Weights.read(FIXTURES / run / "best.safetensors").policy for run in RUNS}
    assert kinds | {"ddpg-gumbel"} == {entry.name for entry in registry().entries("policy")}


def test_onnxruntime_alone_balances_the_pole(command):
    assert "took the policy's actions on 1,000" in command("export", "ppo-cartpole", "--out=a.onnx")
    program = """
import sys, gymnasium, onnxruntime
model, env = onnxruntime.InferenceSession("a.onnx"), gymnasium.make("CartPole-v1")
observation, _ = env.reset(seed=0)
for _ in range(500):
    (actions,) = model.run(["action"], {"observation": observation[None]})
    observation, _, has_fallen, _, _ = env.step(actions[0])
    assert not has_fallen
assert not {"zoo", "torch"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
@pytest.mark.parametrize("weights", ["a2c-snake", "ddpg-soccer", "ppo-pong"])
def test_the_shipped_networks_export_with_their_mirrors_and_no_local_path(weights, suffix):
    assert zoo.export(weights, f"policy.{suffix}")["checked"] > 100
    content = Path(f"policy.{suffix}").read_bytes()
    assert str(Path(zoo.__file__).parents[1]).encode() not in content


def test_a_pt2_file_takes_any_batch_size():
    zoo.export(FIXTURES / "sac-pendulum", "policy.pt2")
    module, policy = torch.export.load("policy.pt2").module(), zoo.load(FIXTURES / "sac-pendulum")
    for observations in (torch.rand(1, 3), torch.rand(50, 3)):
        expected = policy.predict(observations.numpy(), deterministic=True)[0]
        np.testing.assert_allclose(module(observations), expected, atol=1e-5)


def assert_moves(*inputs):
    """Check that policy.pt2 acts the same in float64, and runs on another device."""
    module = torch.export.load("policy.pt2").module()
    expected = module(*inputs)
    assert {each.dtype for each in module.double().parameters()} == {torch.float64}
    doubled = module(*(each.double() if each.is_floating_point() else each for each in inputs))
    torch.testing.assert_close(doubled, expected, check_dtype=False, atol=1e-4, rtol=1e-4)
    moved = module.to("meta")(*(each.to("meta") for each in inputs))
    assert all(each.is_meta for each in (moved if isinstance(moved, tuple) else [moved]))


@pytest.mark.parametrize(
    "weights",
    [
        *("a2c-snake", "ddpg-soccer", "ppo-pong"),
        *(FIXTURES / run for run in ("ppo-pendulum", "bcq-cartpole", "sb3-ppo-pendulum")),
    ],
    ids=lambda weights: Path(weights).name,
)
def test_a_pt2_file_moves_to_another_type_and_device(weights):
    zoo.export(weights, "policy.pt2")
    assert_moves(torch.tensor(zoo.load(weights).make_env().reset(seed=0)[0][None]))


def test_a_pt2_file_moves_with_its_memory_and_with_sb3s_stack():
    policy = untrained(tasks.TMaze, recurrent="lstm", recurrent_size=4)
    zoo.export(policy, "policy.pt2", env=tasks.TMaze)
    assert_moves(torch.rand(5, 2), torch.rand(5, policy.recurrent_size))
    envs = VecFrameStack(VecNormalize(make_vec_env("Pendulum-v1")), 2)
    sb3.A2C("MlpPolicy", envs, seed=0).learn(50).save("model.zip")
    envs.venv.save("vecnormalize.pkl")
    zoo.export("model.zip", "policy.pt2", env="Pendulum-v1", trust_pickle=True)
    assert_moves(torch.rand(5, 6))


def test_a_pt2_file_holds_only_the_weights_that_act():
    zoo.export(policy := untrained(tasks.TMaze), "policy.pt2", env=tasks.TMaze)
    stored = [each.tolist() for each in torch.export.load("policy.pt2").module().parameters()]
    assert policy.network.actor.weight.tolist() in stored
    assert policy.network.critic.weight.tolist() not in stored


@pytest.mark.parametrize(
    ("observations", "actions", "inputs"),
    [
        ("Box", "lopsided Box", ["observation"]),
        ("scalar Box", "Discrete from -3", ["observation"]),
        ("Discrete", "MultiDiscrete", ["observation"]),
        ("MultiDiscrete", "MultiBinary", ["observation"]),
        ("MultiBinary", "Box", ["observation"]),
        ("channels last", "Box", ["observation"]),
        ("Tuple", "Box", ["observation.0", "observation.1"]),
        ("Dict", "Box", ["image", "vector"]),
        ("nested", "Box", ["a.0.b"]),
    ],
)
def test_every_kind_of_space_exports(observations, actions, inputs):
    env = toys.cue(observations, actions)
    assert names(zoo.export(untrained(env), "policy.onnx", env=env)) == inputs
    ports = zoo.export(untrained(env), "policy.pt2", env=env)["inputs"]
    assert_moves(*(torch.tensor(np.ones((2, *each["shape"]), each["dtype"])) for each in ports))


@pytest.mark.parametrize(("key", "name"), [("linear", "linear"), ("action", "observation.action")])
def test_a_key_may_be_a_name_that_the_file_uses(key, name):
    space = spaces.Dict({key: spaces.Discrete(2)})
    env = partial(toys.Cue, space, [{key: 0}, {key: 1}], *toys.ACTIONS["Box"])
    (actions,) = exported(policy := untrained(env), env=env)(**{name: np.array([0, 1])})
    np.testing.assert_allclose(actions, policy.predict({key: np.array([0, 1])})[0], atol=1e-6)


class Sided(tasks.Gate):
    mirror = zoo.Mirror(observation_signs=[-1], action_order=[3, 2, 1, 0])

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-1, 1, (1,), np.int8)

    def shown(self):
        return np.array([(-1) ** self.steps], np.int8)


@pytest.mark.parametrize("agent", ["ppo", "dqn", "ddpg"])
def test_a_masked_and_mirrored_policy_takes_the_only_legal_action(agent):
    run = quick(agent, Sided, 16, settings={"agent.mirror": "canonical"})["run"]
    observation = np.int8([[1], [-1]] * 2)
    (actions,) = exported(run, env=Sided)(
        observation=observation, action_mask=np.eye(4, dtype=bool)
    )
    assert actions.tolist() == [0, 1, 2, 3]


def test_a_mask_in_the_observation_needs_no_second_input():
    env = partial(tasks.Gate, by="observation", start=1)
    model = exported(quick("a2c", env, 16)["run"], env=env)
    (actions,) = model(time=np.zeros((4, 1), np.float32), action_mask=np.eye(4, dtype=np.int8))
    assert actions.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_recurrent_file_carries_the_state_that_the_policy_does(cell):
    policy = untrained(tasks.TMaze, recurrent=cell, recurrent_size=4)
    model, state = exported(policy, env=tasks.TMaze), None
    theirs = np.zeros((5, policy.recurrent_size), np.float32)
    for observation in np.random.default_rng(0).uniform(-1, 1, (9, 5, 2)).astype(np.float32):
        actions, theirs = model(observation=observation, recurrent_state=theirs)
        expected, state = policy.predict(observation, state)
        assert actions.tolist() == expected.tolist()
    np.testing.assert_allclose(theirs, state, atol=1e-5)


def test_a_zip_of_sb3_exports_with_its_statistics_and_its_stack():
    envs = VecFrameStack(VecNormalize(make_vec_env("Pendulum-v1")), 2)
    sb3.A2C("MlpPolicy", envs, use_sde=True, seed=0).learn(50).save("model.zip")
    envs.venv.save("vecnormalize.pkl")
    result = zoo.export("model.zip", "policy.onnx", env="Pendulum-v1", trust_pickle=True)
    assert result["inputs"][0]["shape"] == (6,)


@pytest.mark.parametrize(
    ("algorithm", "network", "env", "extra"),
    [
        (sb3_contrib.MaskablePPO, "MlpPolicy", tasks.Gate, ["action_mask"]),
        (sb3_contrib.RecurrentPPO, "MlpLstmPolicy", "Pendulum-v1", ["recurrent_state"]),
        (sb3_contrib.QRDQN, "MlpPolicy", "CartPole-v1", []),
        (sb3_contrib.ARS, "LinearPolicy", "CartPole-v1", []),
    ],
)
def test_the_zips_of_sb3_contrib_export(algorithm, network, env, extra):
    made = gymnasium.make(env) if isinstance(env, str) else env()
    arguments = {"n_lstm_layers": 2, "lstm_hidden_size": 4} if "Lstm" in network else {}
    algorithm(network, made, seed=0, policy_kwargs=arguments).save("model.zip")
    result = zoo.export("model.zip", "policy.onnx", env=env, trust_pickle=True)
    assert names(result) == ["observation", *extra]


def test_a_dataset_stands_in_for_the_env():
    result = zoo.export(
        FIXTURES / "cql-cartpole", "policy.pt2", data=FIXTURES / "data" / "cartpole"
    )
    assert result["checked"] == len(zoo.Dataset.read(FIXTURES / "data" / "cartpole")[0])
    assert torch.export.load("policy.pt2").example_inputs is None


def test_the_check_has_enough_observations_and_suits_a_narrow_range_of_actions():
    env = partial(toys.Cue, *toys.OBSERVATIONS["Box"], spaces.Box(0, 1e-4, (1,)), [[0], [1e-4]])
    policy = untrained(env)
    assert zoo.export(policy, "policy.pt2", env=env)["checked"] >= 200
    policy.act = lambda observations, deterministic: np.full((len(observations), 1), 5e-5, "f")
    with pytest.raises(zoo.ZooError, match="takes other actions"):
        zoo.export(policy, "policy.pt2", env=env)


def test_a_head_exports_its_greedy_action_and_says_so(caplog):
    zoo.export(zoo.Head.on(zoo.load("ppo-cartpole"), "epsilon:1"), "policy.pt2")
    assert "takes the greedy" in caplog.text


def test_a_policy_that_cannot_be_exported_is_named(command):
    assert "policy 'RandomPolicy': it has no method predict_in_torch" in command(
        "export", "random", "--env=CartPole-v1", "--out=a.onnx", code=2
    )


def test_a_file_that_acts_differently_is_refused_and_replaces_nothing():
    class Contrary(ActorCriticPolicy):
        def act(self, observations, deterministic):
            return 1 - super().act(observations, deterministic)

    policy, env = untrained(tasks.TMaze), tasks.TMaze
    policy.__class__ = Contrary
    Path("policy.pt2").write_text("before")
    with pytest.raises(zoo.ZooError, match="takes other actions"):
        zoo.export(policy, "policy.pt2", env=env)
    assert Path("policy.pt2").read_text() == "before"


@pytest.mark.parametrize("name", ["a.onx", "a.h5"])
def test_a_mistyped_suffix_makes_no_folder(command, name):
    assert "ends in .onnx or .pt2" in command("export", "ppo-cartpole", "--out", name, code=2)
    assert not list(Path().iterdir())
