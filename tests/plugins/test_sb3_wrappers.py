"""A model that was trained behind SB3's vector wrappers acts in zoo as it does behind them."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

import zoo
from zoo.exporting.graph import Graph
from zoo.spaces import stack

IMAGE = spaces.Box(0, 255, (36, 38, 3), np.uint8)
SPACES = {
    "vector": spaces.Box(-3, np.float32([4, 5, 6])),
    "positive": spaces.Box(2, np.float32([4, 5, 6])),
    "integers": spaces.Box(0, 9, (4,), np.int64),
    "table": spaces.Box(-1, 3, (2, 3)),
    "large table": spaces.Box(1, 3, (5, 6), np.float64),
    "image": IMAGE,
    "channels first": spaces.Box(0, 255, (2, 36, 38), np.uint8),
    "dict": spaces.Dict([("z", spaces.Box(1, 2, (3,))), ("a", spaces.Box(-1, 5, (2, 2)))]),
    "dict with image": spaces.Dict(camera=IMAGE, speed=spaces.Box(-1, 5, (2,))),
}
WRAPPERS = {
    "stack": partial(VecFrameStack, n_stack=3),
    "stack-first": partial(VecFrameStack, n_stack=3, channels_order="first"),
    "normalize": partial(VecNormalize, clip_obs=1.5, epsilon=0.01),
    "normalize-speed": partial(VecNormalize, norm_obs_keys=["speed"]),
    "rewards": partial(VecNormalize, norm_obs=False),
    "transpose": VecTransposeImage,
}


class Samples(gymnasium.Env):
    """Episodes of four random observations. With `counts`, the first is all zeros."""

    action_space = spaces.Box(-100, 100, (2,))

    def __init__(self, kind, counts=False):
        space = SPACES[kind]
        # VecNormalize changes a Dict in place.
        self.observation_space = spaces.Dict(list(space.items())) if "dict" in kind else space
        self.space, self.counts = space, counts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = 0
        return np.zeros(3, np.float32) if self.counts else self._sample(), {}

    def step(self, action):
        self.now += 1
        return self._sample(), 1.0, self.now == 4, False, {}

    def _sample(self):
        self.space.seed(int(self.np_random.integers(2**31)))
        return self.space.sample()


def train(env, wrappers):
    """Save a model and its statistics. Return it, with its env ready to evaluate."""
    vec_env = DummyVecEnv([env] * 2)
    for name in wrappers.split():
        vec_env = WRAPPERS[name](vec_env)
    is_dict = isinstance(vec_env.observation_space, spaces.Dict)
    arguments = {"net_arch": [], "ortho_init": False}
    if not is_dict:
        arguments["features_extractor_class"] = FlattenExtractor
    policy = "MultiInputPolicy" if is_dict else "MlpPolicy"
    model = sb3.A2C(policy, vec_env, seed=0, policy_kwargs=arguments, learning_rate=0).learn(20)
    model.save("model.zip")
    if normalizer := model.get_vec_normalize_env():
        normalizer.save("vecnormalize.pkl")
        normalizer.training = False
    return model


def assert_same_actions(model, policy):
    theirs, ours = model.get_env(), policy.make_env()
    theirs.seed(5)
    batch, observation = theirs.reset(), ours.reset(seed=5)[0]
    for _ in range(6):
        expected = model.predict(batch, deterministic=True)[0]
        np.testing.assert_allclose(policy.predict(observation)[0], expected[0], atol=1e-4)
        graph = Graph(policy, has_masks=False)  # as it is exported
        inputs = graph.arrays(stack(policy.observation_space, [observation]), None, None)
        np.testing.assert_allclose(
            graph(*map(torch.tensor, inputs)).detach(), expected[:1], atol=1e-4
        )
        batch = theirs.step(expected)[0]
        observation, _, terminated, _, _ = ours.step(expected[0])
        if terminated:
            observation = ours.reset()[0]


@pytest.mark.parametrize("wrappers", ["stack", "normalize", "normalize stack", "stack normalize"])
@pytest.mark.parametrize("kind", SPACES)
def test_stacks_and_statistics_are_found_and_applied_in_their_order(kind, wrappers):
    env = partial(Samples, kind)
    assert_same_actions(train(env, wrappers), zoo.load("model.zip", env, trust_pickle=True))


@pytest.mark.parametrize(
    ("kind", "wrappers"),
    [
        ("table", "stack-first"),
        ("image", "transpose stack"),
        ("image", "transpose normalize"),
        ("image", "transpose normalize stack"),
        ("image", "stack transpose normalize"),
        ("image", "rewards stack"),
        ("vector", "rewards stack"),
        ("dict with image", "normalize-speed"),
        ("dict with image", "normalize-speed stack"),
        ("dict with image", "stack normalize-speed"),
    ],
)
def test_the_wrappers_options_keep_their_meaning(kind, wrappers):
    env = partial(Samples, kind)
    assert_same_actions(train(env, wrappers), zoo.load("model.zip", env, trust_pickle=True))


def test_a_first_observation_of_zeros_is_not_taken_for_padding():
    env = partial(Samples, "vector", counts=True)
    model = train(env, "normalize stack")
    assert_same_actions(model, zoo.load("model.zip", env, trust_pickle=True))


@pytest.mark.parametrize("kind", ["positive", "table", "dict"])
def test_a_model_of_zoos_own_stack_keeps_its_order_and_padding(kind):
    env = partial(zoo.make, partial(Samples, kind), frame_stack=3)
    assert_same_actions(train(env, "normalize"), zoo.load("model.zip", env, trust_pickle=True))


def test_a_frame_stack_that_the_user_sets_is_never_replaced():
    env = partial(Samples, "dict")
    train(env, "stack")
    evaluate = partial(zoo.evaluate, env, "model.zip", trust_pickle=True, episodes=2)
    assert evaluate(settings={"env.frame_stack": 3}) == evaluate()
    with pytest.raises(zoo.ZooError, match="do not fit"):
        evaluate(settings={"env.frame_stack": 2})


def test_an_input_that_is_merely_twice_the_size_is_no_frame_stack():
    class Wider(Samples):
        def __init__(self):
            self.observation_space = spaces.Box(-1, 1, (6,))

    sb3.A2C("MlpPolicy", Wider()).save("model.zip")
    with pytest.raises(zoo.ZooError, match="do not fit"):
        zoo.load("model.zip", partial(Samples, "vector"), trust_pickle=True)


@pytest.mark.slow
@pytest.mark.parametrize("frames", [1, 4])
def test_an_atari_model_gets_its_frames_as_channels(frames):
    import ale_py  # noqa: F401 (it registers the games)

    games = VecFrameStack(make_atari_env("PongNoFrameskip-v4"), frames)
    model = sb3.A2C("CnnPolicy", games, seed=0)
    model.save("model.zip")
    policy = zoo.load("model.zip", "atari/pong", trust_pickle=True)
    assert policy.make_env().metadata["auto_fire"]
    assert policy.make_env().observation_space.shape == (frames, 84, 84)
    stacks = np.random.default_rng(0).integers(256, size=(2, frames, 84, 84), dtype=np.uint8)
    expected = model.policy.get_distribution(model.policy.obs_to_tensor(stacks)[0])
    np.testing.assert_allclose(
        policy.probabilities(stacks), expected.distribution.probs.detach(), atol=1e-7
    )
