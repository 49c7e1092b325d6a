"""A model.zip plays with its own VecNormalize statistics, or not at all."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, RescaleObservation, TransformObservation
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import zoo
import zoo_sb3
from zoo.policies.importing import Importer

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (16, 3)).astype(np.float32)
ARGUMENTS = {sb3.A2C: {}, sb3.SAC: {"buffer_size": 100}}
both_families = pytest.mark.parametrize("algorithm", ARGUMENTS)


class Halving(VecNormalize):
    def normalize_obs(self, observations):
        return super().normalize_obs(observations) / 2


def train(
    algorithm, model, statistics=None, seed=0, callback=None, wrapper=VecNormalize, **options
):
    env = make_vec_env("Pendulum-v1", 2, seed=seed)
    if statistics:
        env = wrapper(env, **options)
    small = {"policy_kwargs": {"net_arch": [8]}, **ARGUMENTS[algorithm]}
    algorithm("MlpPolicy", env, seed=seed, **small).learn(60, callback).save(model)
    if statistics:
        Path(statistics).parent.mkdir(exist_ok=True)
        env.save(statistics)


def load(model, **options):
    return zoo.load(model, "Pendulum-v1", trust_pickle=True, **options)


def assert_plays_with(algorithm, model, statistics, **options):
    observations = OBSERVATIONS
    if statistics:
        observations = VecNormalize.load(statistics, make_vec_env("Pendulum-v1")).normalize_obs(
            observations
        )
    expected = algorithm.load(model).predict(observations, deterministic=True)[0]
    np.testing.assert_array_equal(load(model, **options).predict(OBSERVATIONS)[0], expected)


@both_families
@pytest.mark.parametrize("file", ["vecnormalize.pkl", "env_stats", "model/stats.bin"])
def test_statistics_are_found_beside_the_model_or_one_folder_down(algorithm, file):
    train(algorithm, "model.zip", file)
    assert_plays_with(algorithm, "model.zip", file)


@both_families
def test_statistics_one_folder_up_are_used_if_they_belong_to_the_model_or_its_run(algorithm):
    train(algorithm, "models/model.zip", "stats", callback=CheckpointCallback(10, "models"))
    train(algorithm, "other.zip", "vecnormalize.pkl", seed=1)
    assert_plays_with(algorithm, "models/model.zip", "stats")
    assert_plays_with(algorithm, "models/rl_model_20_steps.zip", "stats")


def test_unrelated_files_one_folder_up_and_source_code_are_not_used():
    train(sb3.SAC, "other.zip", "vecnormalize.pkl", seed=1)
    Path("other.zip").unlink()
    Path("vecnormalize_damaged.pkl").write_bytes(b"\x80")
    Path("models").mkdir()
    train(sb3.SAC, "models/model.zip")
    Path("models/train.py").write_text("from stable_baselines3.common.vec_env import VecNormalize")
    with pytest.raises(zoo.ZooError, match="found no statistics"):
        load("models/model.zip")


def pendulum_in_float64():
    space = spaces.Box(-8, 8, (3,), np.float64)
    return TransformObservation(gymnasium.make("Pendulum-v1"), lambda x: np.float64(x) / 3, space)


@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize("env", ["Acrobot-v1", "CartPole-v1", "Pendulum-v1"])
def test_an_off_policy_zip_of_float32_observations_needs_the_users_word(env, is_normalized):
    envs = make_vec_env(env, seed=0)
    algorithm = sb3.TD3 if env == "Pendulum-v1" else sb3.DQN
    model = algorithm("MlpPolicy", VecNormalize(envs) if is_normalized else envs, buffer_size=50)
    model.learn(20).save("model.zip")
    for named in (env, None):
        with pytest.raises(zoo.ZooError, match=r"does not show whether.*--vec-normalize none"):
            zoo.load("model.zip", named, trust_pickle=True)
    policy = zoo.load("model.zip", env, trust_pickle=True, vec_normalize="none")
    raw = envs.reset()
    np.testing.assert_array_equal(policy.predict(raw)[0], model.predict(raw, deterministic=True)[0])


@pytest.mark.parametrize("env", [pendulum_in_float64, "FrozenLake-v1"])
def test_an_off_policy_zip_of_other_types_shows_that_it_needs_no_statistics(env):
    algorithm = sb3.DQN if env == "FrozenLake-v1" else sb3.TD3
    model = algorithm("MlpPolicy", envs := make_vec_env(env, seed=0), buffer_size=50)
    model.learn(20).save("model.zip")
    policy, raw = zoo.load("model.zip", env, trust_pickle=True), envs.reset()
    np.testing.assert_allclose(policy.predict(raw)[0], model.predict(raw, deterministic=True)[0])


@both_families
@pytest.mark.parametrize("frames", [None, 1])
def test_float64_observations_do_not_hide_a_missing_file(algorithm, frames):
    envs = VecNormalize(make_vec_env(pendulum_in_float64, seed=0))
    envs = VecFrameStack(envs, frames) if frames else envs
    algorithm("MlpPolicy", envs, **ARGUMENTS[algorithm]).learn(20).save("model.zip")
    with pytest.raises(zoo.ZooError, match="found no statistics"):
        zoo.load("model.zip", pendulum_in_float64, trust_pickle=True)


@both_families
def test_a_zip_that_was_saved_again_gets_its_statistics_or_is_refused(algorithm):
    train(algorithm, "model.zip", "vec_normalize.pkl")
    algorithm.load("model.zip", make_vec_env("Pendulum-v1")).save("model.zip")
    assert_plays_with(algorithm, "model.zip", "vec_normalize.pkl")
    Path("vec_normalize.pkl").unlink()
    with pytest.raises(zoo.ZooError, match="found no statistics"):
        load("model.zip")


@both_families
def test_an_equal_count_of_steps_does_not_give_a_zip_the_file_of_another_run(algorithm):
    for seed, name in enumerate("ab"):
        train(algorithm, f"{name}.zip", f"{name}.pkl", seed)
        algorithm.load(f"{name}.zip", make_vec_env("Pendulum-v1")).save(f"{name}.zip")
    Path("a.pkl").unlink()
    with pytest.raises(zoo.ZooError, match=r"cannot tell whether a\.zip"):
        load("a.zip")


@both_families
def test_a_zip_that_left_out_its_observations_is_refused(algorithm):
    model = algorithm(
        "MlpPolicy", VecNormalize(make_vec_env("Pendulum-v1")), **ARGUMENTS[algorithm]
    )
    model.learn(20).save("model.zip", exclude=["_last_original_obs"])
    with pytest.raises(zoo.ZooError, match="does not show whether"):
        load("model.zip")


@both_families
def test_each_model_in_a_folder_gets_its_own_statistics(algorithm):
    files = {"a.zip": "second.pkl", "b.zip": "first.pkl", "plain.zip": None}
    for seed, (model, statistics) in enumerate(files.items()):
        train(algorithm, model, statistics, seed)
    assert_plays_with(algorithm, "a.zip", "second.pkl")
    assert_plays_with(algorithm, "b.zip", "first.pkl")
    if algorithm is sb3.A2C:
        assert_plays_with(algorithm, "plain.zip", None)
    else:
        with pytest.raises(zoo.ZooError, match="--vec-normalize none"):
            load("plain.zip")


def test_a_model_of_gymnasiums_normaliser_is_refused_on_the_plain_env():
    env = NormalizeObservation(gymnasium.make("Pendulum-v1"))
    sb3.A2C("MlpPolicy", env).learn(10).save("model.zip")
    with pytest.raises(zoo.ZooError, match="such as NormalizeObservation"):
        load("model.zip")
    assert_plays_with(sb3.A2C, "model.zip", None, vec_normalize="none")


@pytest.mark.parametrize(
    ("name", "wrapper"),
    [
        ("InvertedPendulum-v5", NormalizeObservation),  # it has no bounds to lose
        ("Pendulum-v1", lambda env: RescaleObservation(env, np.float32(-1), np.float32(1))),
    ],
)
def test_a_model_of_rescaled_observations_plays_only_under_its_wrapper(name, wrapper):
    def wrapped():
        env = wrapper(gymnasium.make(name))
        env.update_running_mean = False  # zoo takes only frozen statistics
        return env

    sb3.A2C("MlpPolicy", wrapped()).learn(10).save("model.zip")
    with pytest.raises(zoo.ZooError, match="other bounds or another type"):
        zoo.load("model.zip", name, trust_pickle=True)
    policy = zoo.load("model.zip", wrapped, trust_pickle=True)
    assert policy.observation_space == wrapped().observation_space


def test_a_folder_stands_for_its_one_zip():
    Path("saved").mkdir()
    train(sb3.SAC, "saved/model.zip", "saved/stats.pkl")
    expected = load("saved/model.zip").predict(OBSERVATIONS)[0]
    np.testing.assert_array_equal(load("saved").predict(OBSERVATIONS)[0], expected)
    shutil.copy("saved/model.zip", "saved/copy.zip")
    with pytest.raises(zoo.ZooError, match=r"several models.*copy\.zip"):
        load("saved")


@pytest.mark.slow
def test_an_opponent_names_its_statistics_after_its_file(command):
    envs = VecNormalize(zoo_sb3.make_vec_env("soccer", 1, seed=0))
    sb3.TD3("MlpPolicy", envs, seed=0, buffer_size=50).learn(20).save("model.zip")
    Path("far/from").mkdir(parents=True)
    envs.save(statistics := "far/from/it.pkl")
    words = "eval", "soccer", "--weights=random", "--trust-pickle", "--episodes=2", "--opponent"
    assert "'model.zip,vec-normalize=VALUE'" in command(*words, "model.zip", code=2)
    for value in ("none", statistics):
        opponent = zoo.load("model.zip", trust_pickle=True, vec_normalize=value)
        typed = Importer(True).opponent_setting(f"model.zip,vec-normalize={value}")["opponent"]
        raw = envs.get_original_obs()
        np.testing.assert_array_equal(typed.predict(raw)[0], opponent.predict(raw)[0])
    assert command(*words, "model.zip,vec-normalize=none", "--json")["episodes"] == 2
    players = "random", "model.zip,vec-normalize=none"
    assert len(zoo.tournament("soccer", players, episodes=2, trust_pickle=True)["players"]) == 2


@both_families
@pytest.mark.parametrize("file", ["vecnormalize.pkl", "model/vecnormalize.pkl"])
def test_statistics_left_by_another_run_are_refused_unless_named(algorithm, file):
    train(algorithm, "model.zip", file, seed=1)
    train(algorithm, "model.zip", "own.pkl")
    Path("own.pkl").unlink()
    with pytest.raises(zoo.ZooError, match=r"cannot tell whether .*vecnormalize\.pkl"):
        load("model.zip")
    assert_plays_with(algorithm, "model.zip", file, vec_normalize=file)
    assert_plays_with(algorithm, "model.zip", None, vec_normalize="none")


@both_families
def test_a_checkpoint_gets_the_statistics_of_its_step(algorithm):
    callback = CheckpointCallback(10, ".", save_vecnormalize=True)
    train(algorithm, "model.zip", "vecnormalize.pkl", callback=callback)
    for steps in (20, 40, 60):
        files = f"rl_model_{steps}_steps.zip", f"rl_model_vecnormalize_{steps}_steps.pkl"
        assert_plays_with(algorithm, *files)


@both_families
def test_a_best_model_gets_the_statistics_that_its_callback_saved(algorithm):
    train(
        algorithm, "model.zip", "last.pkl", callback=CheckpointCallback(20, ".", "c", False, True)
    )
    Path("best").mkdir()
    shutil.move("c_40_steps.zip", "best/best_model.zip")
    shutil.move("c_vecnormalize_40_steps.pkl", "best/vecnormalize.pkl")
    assert_plays_with(algorithm, "best/best_model.zip", "best/vecnormalize.pkl")


@both_families
def test_checkpoints_share_the_one_file_of_their_run_as_in_rl_zoo3(algorithm):
    file = "Pendulum-v1/vecnormalize.pkl"
    train(algorithm, "Pendulum-v1.zip", file, callback=CheckpointCallback(10, "."))
    train(algorithm, "other.zip", "other.pkl", seed=1)
    assert_plays_with(algorithm, "rl_model_20_steps.zip", file)


@both_families
def test_a_file_that_normalised_only_rewards_leaves_observations_alone(algorithm):
    train(algorithm, "model.zip", "vecnormalize.pkl", norm_obs=False)
    assert_plays_with(algorithm, "model.zip", None)


@both_families
def test_a_model_whose_statistics_are_gone_is_refused(algorithm, command):
    train(algorithm, "model.zip", "gone.pkl")
    Path("gone.pkl").unlink()
    words = "eval", "Pendulum-v1", "--weights=model.zip", "--trust-pickle", "--episodes=1"
    assert "was trained under a VecNormalize" in command(*words, code=2)
    assert command(*words, "--vec-normalize=none", "--json")["episodes"] == 1


def test_a_subclass_runs_only_if_the_user_names_its_file(monkeypatch):
    monkeypatch.setattr(Halving, "__module__", "toys")
    monkeypatch.setattr("toys.Halving", Halving, raising=False)
    train(sb3.SAC, "model.zip", "vecnormalize.pkl", wrapper=Halving)
    with pytest.raises(zoo.ZooError, match="--vec-normalize FILE"):
        load("model.zip")
    assert_plays_with(sb3.SAC, "model.zip", "vecnormalize.pkl", vec_normalize="vecnormalize.pkl")


def test_a_pickle_that_merely_lies_nearby_runs_no_code():
    train(sb3.SAC, "model.zip", "stats.pkl")
    Path("vecnormalize.pkl").write_bytes(b"cos\nmkdir\n(S'ran'\ntR.")
    assert_plays_with(sb3.SAC, "model.zip", "stats.pkl")
    assert not Path("ran").exists()


def test_a_her_model_gets_statistics_for_each_key():
    def env():
        return BitFlippingEnv(4, continuous=True)

    def floats():
        space = spaces.Dict({key: spaces.Box(0, 1, (4,)) for key in env().observation_space})
        return TransformObservation(
            env(), lambda bits: {key: np.float32(v) for key, v in bits.items()}, space
        )

    normalizer = VecNormalize(make_vec_env(floats, seed=0))
    options = {"replay_buffer_class": sb3.HerReplayBuffer, "buffer_size": 100}
    model = sb3.TD3("MultiInputPolicy", normalizer, seed=0, **options).learn(30)
    model.save("model.zip")
    normalizer.save("stats.pkl")
    observation = floats().reset(seed=1)[0]
    expected = model.predict(normalizer.normalize_obs(observation), deterministic=True)[0]
    policy = zoo.load("model.zip", floats, trust_pickle=True)
    np.testing.assert_array_equal(policy.predict(observation)[0], expected)
