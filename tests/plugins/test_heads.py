import math

import numpy as np
import pytest
from gymnasium import spaces

import zoo

OBS = np.zeros((20_000, 1), np.float32)
BOX = spaces.Box(-1, 1, (2,))


class Fixed(zoo.Policy):
    def __init__(self, action_space, action, scores=None):
        super().__init__(spaces.Box(-1, 1, (1,)), action_space)
        self.action, self.row = np.asarray(action, action_space.dtype), scores

    def act(self, obs, deterministic):
        return np.stack([self.action] * len(obs))

    def scores(self, obs):
        return self.row and np.tile(self.row, (len(obs), 1))


def with_head(head, *arguments):
    policy = zoo.Head.on(Fixed(*arguments), head)
    policy.rng = np.random.default_rng(0)
    return policy


@pytest.mark.parametrize(
    ("head", "probs"),
    [
        ("greedy", [0, 0, 1]),
        ("Epsilon:0.3", [0.1, 0.1, 0.8]),
        ("epsilon:1", [1 / 3] * 3),
        ("softmax:1", [1 / 6, 2 / 6, 3 / 6]),
        ("softmax:0.5", [1 / 14, 4 / 14, 9 / 14]),
    ],
)
def test_a_discrete_head_samples_with_the_probabilities_it_reports(head, probs):
    policy = with_head(
        head, spaces.Discrete(3, start=-1), 1, [1000 + math.log(n) for n in (1, 2, 3)]
    )
    assert policy.probabilities(OBS[:1])[0] == pytest.approx(probs)
    assert np.bincount(policy.predict(OBS)[0] + 1) / len(OBS) == pytest.approx(probs, abs=0.01)
    assert policy.predict(OBS[0], deterministic=True)[0] == 1


def test_epsilon_counts_joint_actions():
    policy = with_head("epsilon:0.6", spaces.MultiDiscrete([2, 3], start=[1, 0]), [2, 0])
    logs = policy.log_probabilities(OBS[:2], np.array([[2, 0], [2, 1]]))
    assert np.exp(logs) == pytest.approx([0.5, 0.1])
    assert (policy.draw(OBS) == [1, 2]).all(1).mean() == pytest.approx(0.1, abs=0.01)


def test_gaussian_logs_the_action_as_drawn_and_clips_what_the_env_gets():
    policy = with_head("gaussian:0.5", BOX, [1, 0])
    density = np.exp(policy.log_probabilities(OBS[:1], np.array([[1.5, 0]])))
    assert density == pytest.approx([2 * 0.24197072 * 2 * 0.39894228])
    assert (policy.draw(OBS)[:, 0] > 1).mean() == pytest.approx(0.5, abs=0.02)
    assert policy.predict(OBS)[0].max() == 1


def test_the_truncated_gaussian_is_renormalised_to_the_bounds():
    policy = with_head("truncated-gaussian:1", BOX, [1, 0])
    density = np.exp(policy.log_probabilities(OBS[:2], np.array([[1, 0], [1.1, 0]])))
    assert density == pytest.approx([0.39894228**2 / 0.47724987 / 0.68268949, 0])
    drawn = policy.draw(OBS)
    assert np.abs(drawn).max() < 1
    assert (drawn[:, 0] > 0).mean() == pytest.approx(0.34134475 / 0.47724987, abs=0.01)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("snake --head gaussian:1", "needs continuous actions"),
        ("soccer --head epsilon:0.1", "needs discrete actions"),
        ("snake --head epsilon", "as in epsilon:0.1"),
        ("snake --head epsilon:nan", "needs a number"),
        ("snake --head epsilon:2", "between 0 and 1"),
        ("snake --head softmax:0", "above 0"),
        ("snake --head greedy:1", "takes no value"),
        ("snake --head epsilom:0.1", "Did you mean 'epsilon'"),
        ("snake --head softmax:1 --weights cycle", "needs logits or Q values"),
        ("snake --head epsilon:0.1 --weights random", "always picks at random"),
    ],
)
def test_a_head_that_does_not_fit_says_why(command, words, message):
    assert message in command("eval", *words.split(), code=2)


@pytest.mark.slow
def test_eval_and_play_take_a_head(command):
    result = command("eval", "snake", "--head=epsilon:1", "--episodes=20", "--json")
    assert (result["head"], result["deterministic"]) == ("epsilon:1", False)
    assert result["metrics"]["length"]["mean"] < 5
    assert "epsilon:1" in command("play", "snake", "--head=epsilon:1", "--record=a.gif")


def test_a_policy_with_a_head_is_saved_like_any_other_and_takes_another():
    zoo.save(zoo.Head.on(zoo.load("a2c-snake"), "epsilon:0.3"), "noisy.safetensors")
    policy = zoo.load("noisy.safetensors")
    obs = policy.make_env().reset(seed=0)[0][None]
    assert sorted(policy.probabilities(obs)[0]) == pytest.approx([0.1, 0.1, 0.8])
    original = zoo.load("a2c-snake").probabilities(obs)
    np.testing.assert_allclose(
        zoo.Head.on(policy, "softmax:1").probabilities(obs), original, atol=1e-6
    )
    with pytest.raises(zoo.ZooError, match="weights files"):
        zoo.save(zoo.load("cycle", "snake"), "cycle.safetensors")


def test_softmax_reads_the_q_values_of_sb3s_dqn():
    policy = zoo.lookup("policy", "sb3-dqn")(spaces.Box(-1, 1, (1,)), spaces.Discrete(2), hidden=[])
    layer = policy.network.q_net.q_net[0]
    layer.bias.data[:] = layer.bias.new_tensor([0, math.log(3)])
    assert zoo.Head.on(policy, "softmax:1").probabilities(OBS[:1])[0] == pytest.approx([0.25, 0.75])
