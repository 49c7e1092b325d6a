"""zoo's envs and policies in SB3's own code."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize, VecTransposeImage

import toys
import zoo
from zoo_sb3 import as_base_policy, make_vec_env


@pytest.mark.filterwarnings("ignore:Your observation")  # that a board is no flat vector
@pytest.mark.parametrize("observation", ["view", "board", "pixels"])
def test_snake_passes_sb3s_checker(observation):
    assert check_env(gymnasium.make("zoo/Snake-v0", observation=observation)) is None


@pytest.mark.parametrize(
    ("name", "settings"),
    [("snake", {"size": 5, "time_limit": 6}), ("CartPole-v1", {"time_limit": 14})],
)
def test_the_vec_env_steps_as_sb3s_own_does(name, settings):
    ours = make_vec_env(name, 4, seed=3, **settings)
    theirs = DummyVecEnv([lambda: Monitor(zoo.make(name, **settings))] * 4)
    theirs.seed(3)
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    endings = set()
    for actions in np.random.default_rng(0).integers(2, size=(80, 4)):
        mine, expected = ours.step(actions), theirs.step(actions)
        for info in (*mine[3], *expected[3]):
            if "episode" in info:
                del info["episode"]["t"]
                endings.add(info["TimeLimit.truncated"])
        np.testing.assert_equal(mine, expected)
        assert ours.reset_infos == theirs.reset_infos
    assert endings == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize("snapshots", [False, True])
def test_atari_gives_raw_scores_of_whole_games_and_a_done_for_each_life(snapshots):
    env = make_vec_env("atari/mspacman", seed=0, snapshots=snapshots, noops=0)
    unclipped = zoo.make_vec("atari/mspacman", 1, snapshots=snapshots, noops=0, clip_rewards=False)
    env.reset(), unclipped.reset(seed=0)
    rewards, score, ends = [], 0, []
    while not (ends and "episode" in ends[-1]):
        observations, (reward,), (done,), (info,) = env.step(np.array([3]))
        rewards.append(reward)
        score += unclipped.step(np.array([3]))[1][0]
        if done:
            ends.append(info)
            assert not info["TimeLimit.truncated"]
            assert info["terminal_observation"].shape == observations[0].shape
    assert ["episode" in info for info in ends] == [False, False, True]
    assert (ends[-1]["episode"]["r"], ends[-1]["episode"]["l"]) == (score, len(rewards))
    assert score == 10 * sum(rewards) > 0  # a dot is worth 10


def test_sb3_trains_on_it_through_its_wrappers():
    env = VecNormalize(make_vec_env("snake", 8, seed=0))
    model = A2C("MlpPolicy", env).learn(800)
    assert len(model.ep_info_buffer) > 5
    assert env.get_attr("action_space", [0]) == [gymnasium.spaces.Discrete(3)]


def test_it_draws_and_reaches_the_envs_attributes():
    snakes = make_vec_env("snake", 4, render_mode="rgb_array")
    snakes.reset()
    assert snakes.render().shape == (1024, 1024, 3)
    clocks = make_vec_env(toys.Clock, 2)
    clocks.set_attr("reward", 7)
    assert clocks.get_attr("reward") == [7, 7]
    with pytest.raises(zoo.ZooError, match="Leave out `indices`"):
        clocks.set_attr("reward", 1, indices=0)
    with pytest.raises(zoo.ZooError, match="no attribute 'size'"):
        snakes.set_attr("size", 6)


@pytest.mark.slow
def test_asking_workers_for_a_missing_attribute_leaves_them_running():
    clocks = make_vec_env(toys.Clock, 1, workers=True)
    assert (clocks.has_attr("nope"), clocks.has_attr("reward")) == (False, True)
    assert clocks.reset().tolist() == [[0]]
    clocks.close()


@pytest.mark.parametrize("wrap", [lambda policy: policy, as_base_policy])
def test_evaluate_policy_takes_a_zoo_policy(wrap):
    """`cycle` always fills a 4x4 board, which takes 13 pieces of food."""
    policy = zoo.load("cycle", "snake")
    policy = type(policy)(*_spaces(zoo.make("snake", size=4, observation="board")))
    single = Monitor(zoo.make("snake", size=4, observation="board"))
    for env in (single, make_vec_env("snake", 3, size=4, observation="board")):
        assert evaluate_policy(wrap(policy), env, 5) == (13, 0)


def _spaces(env):
    return env.observation_space, env.action_space


@pytest.mark.parametrize("agent", ["a2c", "sb3-a2c"])
@pytest.mark.parametrize("observations", ["channels last", "Dict"])
def test_a_policy_takes_images_that_sb3_has_transposed(agent, observations):
    env = toys.cue(observations)
    settings = {"run.evaluations": 0, "run.envs": 1, "agent.hidden": [8]}
    policy = zoo.load(zoo.train(agent, env, steps=1, settings=settings)["run"])
    scores = []
    for wrap in (lambda vec_env: vec_env, VecTransposeImage):
        scores.append(evaluate_policy(policy, wrap(make_vec_env(env, 2, seed=0)), 8))
    assert scores[0] == scores[1]


@pytest.mark.slow
def test_the_wrapper_is_a_base_policy_that_takes_tensors(small_run):
    policy = zoo.load(small_run)
    wrapped = as_base_policy(policy)
    observations, _ = zoo.make_vec("snake", 5, size=6).reset(seed=0)
    assert isinstance(wrapped, BasePolicy)
    with pytest.raises(zoo.ZooError, match="Keep its zoo weights"):
        wrapped.save("policy.pth")
    actions = wrapped(wrapped.obs_to_tensor(observations)[0], deterministic=True)
    assert torch.equal(
        actions, torch.as_tensor(policy.predict(observations, deterministic=True)[0])
    )
