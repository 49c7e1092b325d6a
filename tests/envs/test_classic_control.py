import gymnasium
import numpy as np
import pytest

import zoo

TASKS = [
    ("CartPole-v1", {}),
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("Acrobot-v1", {}),
    ("Pendulum-v1", {}),
    ("Pendulum-v1", {"g": 1.62}),
    ("MountainCar-v0", {}),
    ("MountainCar-v0", {"goal_velocity": 0.03}),
    ("MountainCarContinuous-v0", {}),
]


def pumping(env, observations, rng):
    """Mostly with the motion, which reaches the goals, the walls and the speed limits."""
    along = observations[:, -1] > 0
    along ^= rng.random(len(along)) < 0.1
    if isinstance(env.single_action_space, gymnasium.spaces.Discrete):
        return along * (env.single_action_space.n - 1)
    return np.float32((2 * along - 1) * rng.uniform(0, 3, len(along)))[:, None]


@pytest.mark.parametrize(("task", "settings"), TASKS)
def test_a_batch_takes_the_steps_that_gymnasium_takes(task, settings):
    ours, rng = zoo.make_vec(task, 4, **settings), np.random.default_rng(0)
    mode = {"autoreset_mode": "SameStep"}
    theirs = gymnasium.make_vec(task, 4, "sync", vector_kwargs=mode, **settings)
    seen = ours.reset(seed=7)[0]
    np.testing.assert_allclose(seen, theirs.reset(seed=7)[0], atol=1e-6)
    episodes = 0
    for _ in range(600):
        for env, own in zip(theirs.envs, ours.snapshot(), strict=True):
            env.unwrapped.state = np.array(own["state"])  # or chaos would blow rounding up
        actions = pumping(ours, seen, rng)
        (*results, info), (*expected, true_info) = ours.step(actions), theirs.step(actions)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-5)
        for index in np.flatnonzero(results[2] | results[3]):
            final = info["final_obs"][index], true_info["final_obs"][index]
            np.testing.assert_allclose(*final, atol=1e-5)
            episodes += 1
        seen = results[0]
    assert episodes >= 4


@pytest.mark.parametrize(("limit", "truncations"), [(3, 100), (0, 0)])
def test_a_batch_has_the_time_limit_that_is_set(limit, truncations):
    env = zoo.make_vec("Pendulum-v1", 1, time_limit=limit)
    env.reset(seed=0)
    assert sum(env.step(np.zeros((1, 1)))[3].item() for _ in range(300)) == truncations


@pytest.mark.parametrize("action", [-1, 2, 0.5])
def test_a_batch_refuses_an_action_outside_its_space(action):
    env = zoo.make_vec("CartPole-v1", 2)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="outside Discrete"):
        env.step(np.array([0, action]))


def test_a_batch_draws_what_gymnasium_draws():
    ours = zoo.make_vec("CartPole-v1", 1, render_mode="rgb_array")
    theirs = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    ours.reset(seed=0), theirs.reset(seed=0)
    for _ in range(5):
        ours.step(np.ones(1, int)), theirs.step(1)
    assert np.array_equal(ours.render()[0], theirs.render())
