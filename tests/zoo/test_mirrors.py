"""Mirror masks, in each agent that takes them."""

import numpy as np
import pytest
import torch
from gymnasium import Env, spaces

import zoo
from zoo.envs.config import EnvConfig

SOCCER = zoo.make("soccer").mirror


def soccer_state(**entries):
    state = np.zeros(18, np.float32)
    state[[int(name[1:]) for name in entries]] = list(entries.values())
    return state


def test_soccer_negates_the_entries_of_the_hockey_layout():
    negated = np.flatnonzero(SOCCER.observations(np.ones(18)) < 0)
    assert negated.tolist() == [1, 2, 4, 5, 7, 8, 10, 11, 13, 15]
    assert SOCCER.actions(np.ones(4)).tolist() == [1, -1, -1, 1]


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_the_players_y_decides_and_at_zero_the_next_mirrored_entry(kind):
    states = [
        soccer_state(_1=-1, _2=5),
        soccer_state(_0=-3, _1=1, _2=-5),
        soccer_state(_3=7, _13=-0.1, _15=2),
        soccer_state(_0=-1, _12=-2),
    ]
    batch = kind(np.reshape(states, (2, 1, 2, 18)))
    flips = SOCCER.flips(batch)
    assert flips.tolist() == [[[True, False]], [[True, False]]]
    masked = SOCCER.observations(batch, flips)
    assert type(masked) is type(batch)
    assert masked.reshape(4, 18)[:, [1, 2, 13]].tolist() == [
        [1, -5, 0],
        [1, -5, 0],
        [0, 0, pytest.approx(0.1)],
        [0, 0, 0],
    ]
    actions = SOCCER.actions(kind(np.ones((2, 1, 2, 4))), flips)
    assert actions[..., 1].flatten().tolist() == [-1, 1, -1, 1]


def test_declared_entries_decide_first_and_discrete_actions_swap():
    mirror = zoo.Mirror(
        observation_order=[1, 0, 2],
        observation_signs=[1, 1, -1],
        deciding=[2],
        action_order=[2, 1, 0],
    )
    assert mirror.flips([[5, 1, -1], [1, 5, 1], [1, 5, 0]]).tolist() == [True, False, True]
    assert mirror.actions([0, 1, 0], np.array([True, True, False])).tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("ddpg", "soccer", {}),
        ("td3", "soccer", {"env.frame_stack": 3, "run.pool": "none"}),
        ("a2c", "soccer", {"agent.mirror": "canonical"}),
        ("ppo", "soccer", {"agent.mirror": "canonical", "env.actions": "discrete"}),
        ("a2c", "snake", {"agent.mirror": "canonical"}),
    ],
)
def test_a_canonical_policy_is_symmetric_also_when_loaded(agent, env, settings):
    settings |= {"run.envs": 4, "run.evaluations": 0, "agent.normalize_observations": True}
    settings |= {"agent.network": "mlp"}
    policy = zoo.load(zoo.train(agent, env, steps=64, settings=settings, progress=False)["run"])
    env_settings = {key[4:]: value for key, value in settings.items() if key.startswith("env.")}
    mirror = EnvConfig(env, env_settings).resolve().describe().mirror
    states = np.random.default_rng(0).normal(size=(200, *policy.observation_space.shape))
    states = states.astype(np.float32)
    states[:100, -17] = 0
    actions, mirrored = (policy.predict(s)[0] for s in (states, mirror.observations(states)))
    np.testing.assert_array_equal(mirrored, mirror.actions(actions))
    if (probabilities := policy.probabilities(states)) is not None:
        np.testing.assert_array_equal(probabilities.argmax(1), actions)
    else:
        assert actions[:, 1].std() > 0


class OneSided(Env):
    """Pays for the action that has the observation's sign, and in training shows one side only."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=False, side=1):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
        self.mirror = zoo.Mirror(
            observation_signs=-1, action_signs=-1, action_order=[1, 0] if discrete else None
        )
        self.observation = np.float32([side])

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        push = action[0] if np.ndim(action) else 2 * action - 1
        return self.observation, float(push * self.observation[0]), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["canonical", "augment"])
@pytest.mark.parametrize(("agent", "discrete"), [("ddpg", False), ("a2c", True), ("ppo", False)])
def test_what_is_learned_on_one_side_holds_on_the_other(agent, discrete, mode):
    settings = {"env.discrete": discrete, "env.side": -1, "agent.mirror": mode, "agent.hidden": [8]}
    settings |= {"run.envs": 8, "run.evaluations": 0}
    settings |= {"agent.learning_rate": 0.02, "agent.n_steps": 4}
    run = zoo.train(agent, OneSided, steps=4800, settings=settings, progress=False)["run"]
    for side in (-1, 1):
        result = zoo.evaluate(OneSided, run, settings={"env.side": side})
        assert result["metrics"]["return"]["mean"] > 0.8


@pytest.mark.parametrize("agent", ["ddpg", "ppo"])
def test_a_mirror_that_the_env_lacks_is_refused(agent):
    with pytest.raises(zoo.ZooError, match="declares a mirror"):
        zoo.train(agent, "Pendulum-v1", settings={"agent.mirror": "canonical"})


class Sides(Env):
    """The observation's sign tells the paying action. The other outer one is illegal at times."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, start=1, order=(0, 3, 2, 1)):
        self.action_space = spaces.Discrete(3, start=start)
        self.mirror = zoo.Mirror(observation_signs=[-1], action_order=order)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.mask = self.np_random.choice([-1, 1]), np.ones(3, bool)
        self.mask[1 - self.side] = self.np_random.random() < 0.5
        return np.float32([self.side]), {"action_mask": self.mask}

    def step(self, action):
        index = action - self.action_space.start
        assert self.action_space.contains(action)
        assert self.mask[index]
        reward = float(index == 1 + self.side)
        return np.float32([0]), reward, True, False, {"action_mask": self.mask}


@pytest.mark.slow
@pytest.mark.parametrize(("start", "order"), [(1, [0, 3, 2, 1]), (-1, [0, -1, 1])])
@pytest.mark.parametrize("mode", ["canonical", "augment"])
@pytest.mark.parametrize("agent", ["dqn", "a2c"])
def test_actions_that_do_not_start_at_0_are_mirrored(agent, mode, start, order):
    settings = {"agent.mirror": mode, "env.start": start, "env.order": order, "run.evaluations": 1}
    run = zoo.train(agent, Sides, steps=3000, settings=settings, progress=False)
    assert run["score"]["metrics"]["return"]["mean"] == 1


def test_an_action_order_that_does_not_fit_the_space_is_named():
    with pytest.raises(zoo.ZooError, match=r"action_order=\[2, 1, 0\], which does not fit"):
        zoo.train("dqn", Sides, settings={"env.order": [2, 1, 0]})
