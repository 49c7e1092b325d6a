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


def pumping_actions(env, observations, rng):
    """Push mostly along the motion, which reaches the goals, the walls and the speed limits."""
    along = observations[:, -1] > 0
    along ^= rng.random(len(along)) < 0.1
    if isinstance(env.single_action_space, gymnasium.spaces.Discrete):
        return along * (env.single_action_space.n - 1)
    return np.float32((2 * along - 1) * rng.uniform(0, 3, len(along)))[:, None]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "settings"), TASKS)
def test_a_batch_takes_the_steps_that_gymnasium_takes(task, settings):
    batch, rng = zoo.make_vec(task, 4, **settings), np.random.default_rng(0)
    mode = {"autoreset_mode": "SameStep"}
    reference = gymnasium.make_vec(task, 4, "sync", vector_kwargs=mode, **settings)
    observations = batch.reset(seed=7)[0]
    np.testing.assert_allclose(observations, reference.reset(seed=7)[0], atol=1e-6)
    episodes = 0
    for _ in range(600):
        for env, snapshot in zip(reference.envs, batch.snapshot(), strict=True):
            env.unwrapped.state = np.array(snapshot["state"])  # chaos would amplify rounding errors
        actions = pumping_actions(batch, observations, rng)
        (*results, info), (*expected, true_info) = batch.step(actions), reference.step(actions)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-5)
        for index in np.flatnonzero(results[2] | results[3]):
            final = info["final_obs"][index], true_info["final_obs"][index]
            np.testing.assert_allclose(*final, atol=1e-5)
            episodes += 1
        observations = results[0]
    assert episodes >= 4


@pytest.mark.parametrize("task", sorted({task for task, _ in TASKS}))
def test_a_batch_starts_each_episode_exactly_where_gymnasium_does(task):
    batch, reference = zoo.make_vec(task, 1, time_limit=1), gymnasium.make(task).unwrapped
    batch.reset(seed=3), reference.reset(seed=3)
    for episode in range(500):
        batch.reset() if episode % 7 == 0 else batch.step(batch.action_space.sample())
        reference.reset()
        assert batch.snapshot()[0]["state"] == list(reference.state)
    assert batch.snapshot()[0]["random"] == reference.np_random.bit_generator.state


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
    batch = zoo.make_vec("CartPole-v1", 1, render_mode="rgb_array")
    reference = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    batch.reset(seed=0), reference.reset(seed=0)
    for _ in range(5):
        batch.step(np.ones(1, int)), reference.step(1)
    assert np.array_equal(batch.render()[0], reference.render())
