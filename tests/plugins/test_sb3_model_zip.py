import base64
import json
import pickle
import sys
import zipfile
from pathlib import Path

import gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import tasks
import toys
import zoo
from zoo.policies.importing import Importer
from zoo.policies.loading import policy_and_env
from zoo_sb3.pickles import as_space, read_records

OLD = Path(__file__).parents[1] / "fixtures/sb3-1.5"


def observations_of(name):
    return zoo.make_vec(name, 16).reset(seed=0)[0]


def rewrite(path, **data):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files["data"] = json.dumps(json.loads(files["data"]) | data)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def pickled(content):
    return {":serialized:": base64.b64encode(content).decode()}


@pytest.fixture
def model_zip():
    sb3.PPO("MlpPolicy", "CartPole-v1").save("model.zip")
    return "model.zip"


@pytest.mark.parametrize(
    ("algorithm", "env", "arguments"),
    [
        (sb3.A2C, "CartPole-v1", {}),
        (sb3.PPO, "Pendulum-v1", {"use_sde": True, "policy_kwargs": {"net_arch": [8]}}),
        (sb3.DQN, "CartPole-v1", {}),
        (sb3.DDPG, "Pendulum-v1", {}),
        (sb3.TD3, "Pendulum-v1", {}),
        (sb3.SAC, "Pendulum-v1", {"use_sde": True}),
        (sb3_contrib.ARS, "CartPole-v1", {"zero_policy": False}),
        (sb3_contrib.CrossQ, "Pendulum-v1", {"policy_kwargs": {"net_arch": [8]}}),
        (sb3_contrib.QRDQN, "CartPole-v1", {}),
        (sb3_contrib.TQC, "Pendulum-v1", {}),
        (sb3_contrib.TRPO, "CartPole-v1", {}),
    ],
)
def test_a_model_acts_as_it_does_in_sb3(algorithm, env, arguments):
    model = algorithm("MlpPolicy", env, seed=0, **arguments)
    model.save("model.zip")
    policy, observations = zoo.load("model.zip", trust_pickle=True), observations_of(env)
    expected = model.predict(observations, deterministic=True)[0]
    np.testing.assert_array_equal(policy.predict(observations)[0], expected)
    samples = []
    for _ in range(2):
        policy.rng = np.random.default_rng(1)
        samples.append(policy.predict(observations, deterministic=False)[0])
    np.testing.assert_array_equal(*samples)


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("ppo", "Pendulum-v1"),
        ("ppo-shared", "Pendulum-v1"),
        ("dqn", "CartPole-v1"),
        ("tqc", "Pendulum-v1"),
        ("ars", "Pendulum-v1"),
    ],
)
def test_a_model_of_sb3_1_acts_as_it_did_there_and_needs_no_gym(name, env, monkeypatch):
    for module in ["gym", "shimmy", *(each for each in sys.modules if each.startswith("gym."))]:
        monkeypatch.setitem(sys.modules, module, None)
    recorded = np.load(OLD / f"{name}.npz")
    statistics = "none" if name == "dqn" else None  # its zip cannot show that it had none
    policy = zoo.load(OLD / f"{name}.zip", env, trust_pickle=True, vec_normalize=statistics)
    actions = policy.predict(recorded["observations"])[0]
    np.testing.assert_allclose(actions, recorded["actions"], atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda spaces: spaces.Discrete(3),
        lambda spaces: spaces.MultiBinary(3),
        lambda spaces: spaces.MultiDiscrete([2, 3]),
        lambda spaces: spaces.Box(0, 255, (2, 3), np.uint8),
        lambda spaces: spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Box(-1, 2, (2,)))]),
    ],
)
def test_each_space_of_gym_becomes_that_of_gymnasium(make):
    converted, expected = as_space(read_records(pickle.dumps(make(gym.spaces)))), make(spaces)
    assert (converted, str(converted)) == (expected, str(expected))


def test_a_cnn_from_before_sb3_1_7_shares_its_one_feature_extractor():
    env = toys.cue("channels first")
    model = sb3.A2C("CnnPolicy", env(), policy_kwargs={"ortho_init": False})
    parameters = model.policy.state_dict()
    old = {key: v for key, v in parameters.items() if "_features_extractor" not in key}
    assert len(old) < len(parameters)
    model.get_parameters = lambda: {"policy": old}
    model.save("model.zip", exclude=["get_parameters"])
    images = np.stack(env().observations)
    expected = model.policy.get_distribution(model.policy.obs_to_tensor(images)[0])
    probabilities = zoo.load("model.zip", env, trust_pickle=True).probabilities(images)
    np.testing.assert_allclose(probabilities, expected.distribution.probs.detach(), atol=1e-6)


@pytest.mark.slow
def test_a_maskable_ppo_zip_plays_legal_actions_as_in_sb3_contrib(command):
    class Custom(MaskableActorCriticPolicy):
        pass

    env = tasks.Gate()
    (model := sb3_contrib.MaskablePPO(Custom, env, seed=0)).save("masked.zip")
    policy = zoo.load("masked.zip", tasks.Gate, trust_pickle=True)
    for seed in range(10):
        observation, masks = env.reset(seed=seed)[0], env.action_masks()
        expected, _ = model.predict(observation, deterministic=True, action_masks=masks)
        assert policy.predict(observation, action_masks=masks)[0] == expected
    with pytest.raises(zoo.ZooError, match="action_masks"):
        policy.predict(observation)
    words = "tasks:Gate", "--weights=masked.zip", "--trust-pickle", "--episodes=3", "--json"
    assert command("eval", *words, "--stochastic")["episodes"] == 3
    assert command("play", *words, "--record=game.gif")["episodes"] == 3


@pytest.mark.slow
def test_a_recurrent_ppo_zip_carries_its_state_as_in_sb3_contrib():
    arguments = {"policy_kwargs": {"lstm_hidden_size": 8, "n_lstm_layers": 2}, "seed": 0}
    (model := sb3_contrib.RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", **arguments)).save("a.zip")
    policy, ours, theirs = zoo.load("a.zip", "Pendulum-v1", trust_pickle=True), None, None
    for step, batch in enumerate(np.random.default_rng(0).random((6, 3, 3), np.float32)):
        starts = np.array([step == 0, step in (0, 3), False])
        expected, theirs = model.predict(batch, theirs, starts, deterministic=True)
        actions, ours = policy.predict(batch, ours, starts)
        np.testing.assert_allclose(actions, expected, atol=1e-7)

    sb3_contrib.RecurrentPPO("MlpLstmPolicy", "CartPole-v1", **arguments).save("b.zip")
    assert zoo.play("CartPole-v1", "b.zip", record="b.gif", trust_pickle=True)["episodes"] == 1


def test_a_missing_package_is_named(monkeypatch):
    for module in [each for each in sys.modules if each.startswith("sb3_contrib")]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(zoo.ZooError, match="needs sb3-contrib"):
        zoo.load(OLD / "tqc.zip", trust_pickle=True)


def test_a_model_of_transposed_images_plays_on_the_plain_env():
    env = toys.cue("channels last")
    model = sb3.A2C("CnnPolicy", env())
    model.save("model.zip")
    assert zoo.evaluate(env, "model.zip", trust_pickle=True, episodes=4)["episodes"] == 4
    images = np.stack(env().observations)
    expected = model.policy.get_distribution(model.policy.obs_to_tensor(images)[0])
    probabilities = zoo.load("model.zip", env, trust_pickle=True).probabilities(images)
    np.testing.assert_allclose(probabilities, expected.distribution.probs.detach(), atol=1e-6)


@pytest.mark.parametrize("kind", ["Box", "channels last", "channels first"])
def test_a_model_of_stacked_frames_sees_what_it_saw_in_sb3(kind):
    class Endless(toys.Cue):
        def step(self, action):
            self.cue = 1 - self.cue
            return self.observations[self.cue], 0, False, False, {}

    def env():
        return Endless(*toys.OBSERVATIONS[kind], *toys.ACTIONS["Discrete"])

    sb3_env = VecFrameStack(make_vec_env(env, seed=0), 4)
    model = sb3.A2C("MlpPolicy" if kind == "Box" else "CnnPolicy", sb3_env, seed=0)
    model.save("model.zip")
    policy, recipe = policy_and_env(
        "model.zip", env, {"frame_stack": 4}, Importer(trust_pickle=True)
    )
    ours = recipe.make()
    ours.reset(seed=0), sb3_env.reset()
    inputs = model.policy.obs_to_tensor(sb3_env.step([0])[0])[0]
    expected = model.policy.get_distribution(inputs).distribution.probs.detach()
    np.testing.assert_allclose(policy.probabilities(ours.step(0)[0][None]), expected, atol=1e-7)


@pytest.mark.slow
def test_it_plays(command, model_zip):
    command("play", "CartPole-v1", "--weights", model_zip, "--trust-pickle", "--record", "a.gif")
    assert Path("a.gif").read_bytes().startswith(b"GIF")


def test_no_pickle_runs_without_trust(command, model_zip):
    rewrite(model_zip, policy_kwargs=pickled(b"cos\nmkdir\n(S'ran'\ntR0(d."))
    for words in (["eval"], ["play"]):
        message = command(*words, "CartPole-v1", "--weights", model_zip, code=2)
        assert "runs any code" in message
        assert "--trust-pickle" in message
    assert "`zoo eval`" in command("info", model_zip, code=2)
    assert "`zoo eval`" in command(
        "train", "sb3-ppo", "CartPole-v1", "--weights", model_zip, code=2
    )
    assert not Path("ran").exists()
    zoo.load(model_zip, trust_pickle=True)
    assert Path("ran").exists()


def test_what_only_training_needs_may_be_unloadable(model_zip):
    rewrite(model_zip, lr_schedule=pickled(b"crl_zoo3.utils\nlinear_schedule\n."))
    assert zoo.load(model_zip, trust_pickle=True).action_space.n == 2


def test_each_wrong_file_is_named(command, model_zip, small_run):
    def message(env, weights, *more):
        return command("eval", env, "--weights", weights, "--trust-pickle", *more, code=2)

    VecNormalize(make_vec_env("Pendulum-v1")).save("other.pkl")
    Path("list.pkl").write_bytes(pickle.dumps([]))
    Path("cut.zip").write_bytes(Path(model_zip).read_bytes()[:500])
    zipfile.ZipFile("empty.zip", "w").close()
    assert "do not fit Acrobot-v1" in message("Acrobot-v1", model_zip)
    assert "do not fit the model's observations" in message(
        "CartPole-v1", model_zip, "--vec-normalize=other.pkl"
    )
    assert "no VecNormalize" in message("CartPole-v1", model_zip, "--vec-normalize=list.pkl")
    assert "gone.pkl does not load" in message("CartPole-v1", model_zip, "--vec-normalize=gone.pkl")
    assert "--vec-normalize only" in message("snake", small_run, "--vec-normalize=other.pkl")
    assert "cut.zip cannot be read" in message("CartPole-v1", "cut.zip")
    assert "not one that Stable-Baselines3 saved" in message("CartPole-v1", "empty.zip")
    rewrite(model_zip, policy_class=pickled(b"cmy_policies\nMine\n."))
    assert "No module named 'my_policies'" in message("CartPole-v1", model_zip)
