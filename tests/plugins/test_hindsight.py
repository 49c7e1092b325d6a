from collections import Counter

import gymnasium
import numpy as np
import pytest
import torch

import zoo
from goal_envs import (
    Bits,
    Counting,
    Falls,
    Lights,
    Manhattan,
    NeedsInfo,
    Point,
    Richer,
    Unfinished,
    Untouched,
    many_bits,
)
from runs import agent_on, mean, outcome, quick, resumes_exactly
from zoo_buffers.hindsight import Futures

EAGER = {"agent.learning_starts": 32, "agent.batch_size": 32, "agent.hidden": [16]}


def filled(env, steps, capacity=10_000, **env_settings):
    settings = {"buffer": "hindsight", "buffer_size": capacity, "learning_starts": 10**6}
    agent = agent_on("dqn", env, 3, env_settings, **settings)
    for _ in range(steps):
        agent.iterate(0)
    return agent.buffer


def test_each_later_row_of_an_episode_is_equally_likely():
    futures = Futures(capacity=8, envs=2)
    for indices, episodes in ([0, 1], [0, 1]), ([2], [0]), ([3, 4], [0, 3]), ([5, 6], [2, 3]):
        futures.add(np.array(indices), np.array(episodes))
    rng = np.random.default_rng(0)
    for index, later in {0: [0, 2, 3], 1: [1], 2: [2, 3], 3: [3], 4: [4, 6], 5: [5]}.items():
        counts = Counter(futures.draw(np.full(3000, index), rng).tolist())
        assert counts == pytest.approx(dict.fromkeys(later, 3000 / len(later)), rel=0.1)


def test_the_row_before_another_is_of_the_same_episode():
    futures = Futures(capacity=8, envs=2)
    for indices, episodes in ([0, 1], [0, 1]), ([2], [0]), ([3, 4], [0, 3]), ([5, 6], [2, 3]):
        futures.add(np.array(indices), np.array(episodes))
    assert futures.previous(np.arange(7)).tolist() == [0, 1, 0, 2, 4, 5, 4]


def test_only_a_quarter_of_the_new_goals_were_met_before_their_step():
    rows = filled(Untouched, 400).sample(1000)
    reached, desired = rows["vector"][:800].T
    assert (reached == desired).float().mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("capacity", [10_000, 50])
def test_four_fifths_of_a_sample_get_a_goal_from_later_in_their_episode(capacity):
    rows = filled(Counting, 200, capacity).sample(1000)
    (_, desired), (reached, next_desired) = rows["vector"].T, rows["next vector"].T
    assert torch.equal(desired, next_desired)
    assert (desired[800:] == -1).all()
    assert (rows["rewards"][800:] == -1).all()
    goals, reached = desired[:800], reached[:800]
    assert torch.equal(goals // 100, reached // 100)
    assert set((goals - reached).tolist()) <= {0, 1, 2, 3, 4, 5}
    assert (goals > reached).float().mean() > 0.4
    assert torch.equal(rows["rewards"][:800], -1.0 * (goals != reached))


@pytest.mark.parametrize("ends", [False, True])
def test_a_success_in_hindsight_ends_the_episode_if_real_ones_do(ends):
    rows = filled(Bits, 200, bits=3, ends=ends, prize=1).sample(500)
    assert 0 < rows["rewards"].mean() < 1
    assert torch.equal(rows["discounts"] == 0, (rows["rewards"] == 1) & ends)


@pytest.mark.parametrize(
    ("env", "settings"), [(Bits, {"cost": 0.5}), (NeedsInfo, {}), (Unfinished, {})]
)
def test_no_goal_is_changed_if_compute_reward_is_not_what_the_env_pays(caplog, env, settings):
    rows = filled(env, 20, **settings).sample(50)
    assert caplog.text.count("Hindsight replay is off") == 1
    assert (rows["rewards"] == -1 - settings.get("cost", 0)).all()


@pytest.mark.parametrize(
    ("agent", "env", "settings", "buffer"),
    [
        *[(agent, Point, {}, "hindsight") for agent in ("ddpg", "td3", "sac")],
        *[(agent, Bits, {}, "hindsight") for agent in ("ddpg", "dqn")],
        ("td3", Manhattan, {"run.envs": 2}, "hindsight"),
        ("dqn", Lights, {}, "hindsight"),
        ("dqn", many_bits, {}, "hindsight"),
        ("dqn", Bits, {"agent.n_steps": 3}, "replay"),
        ("dqn", Bits, {"env.frame_stack": 2}, "replay"),
        ("dqn", Bits, {"env.wrappers": "FlattenObservation"}, "replay"),
    ],
)
def test_a_goal_env_trains_with_it_wherever_it_can(caplog, agent, env, settings, buffer):
    config = zoo.train(agent, env, settings=settings, dry_run=True)
    assert config["agent"]["buffer"] == buffer
    assert quick(agent, env, 128, settings=EAGER | settings)["backend"] == "compiled"
    assert "Hindsight" not in caplog.text


def test_rare_successes_that_pay_something_else_turn_it_off(caplog):
    filled(Richer, 1500, bits=9, prize=1)
    assert caplog.text.count("Hindsight replay is off") == 1


def test_a_rare_penalty_is_kept_under_any_goal():
    rows = filled(Falls, 250).sample(20_000)
    rewards = rows["rewards"][:16_000]
    assert set(rewards.tolist()) == {0, -1, -100, -101}
    assert (rewards < -1).float().mean() == pytest.approx(1 / 250, rel=0.3)


def test_rewards_are_in_the_unit_of_a_success_before_there_is_one():
    settings = {"buffer": "hindsight", "normalize_rewards": True, "learning_starts": 10**6}
    agent = agent_on("dqn", Bits, 3, {"bits": 30, "prize": 1}, **settings)
    agent.return_scale.update(np.array([0, 1e-9]))
    agent.iterate(0)
    assert agent.return_scale.scale == 1


class NoRewards(gymnasium.Env):
    observation_space, action_space = Counting.observation_space, Counting.action_space
    shown, step = Counting.shown, Counting.step

    def reset(self, *, seed=None, options=None):
        self.place, self.last = 0, 3
        return self.shown(), {}


def test_a_vector_env_in_processes_may_lack_the_method():
    def several(num_envs):
        return gymnasium.vector.AsyncVectorEnv([NoRewards] * num_envs)

    config = zoo.train("dqn", several, steps=64, settings={"run.envs": 2}, dry_run=True)
    assert config["agent"]["buffer"] == "replay"


@pytest.mark.parametrize(
    ("env", "steps", "cause"),
    [("CartPole-v1", 1, "achieved_goal"), (NoRewards, 1, "compute_reward"), (Bits, 2, "n_steps=1")],
)
def test_it_says_why_it_cannot_be_used(tmp_path, env, steps, cause):
    with pytest.raises(zoo.ZooError, match=cause):
        quick("dqn", env, 64, settings={"agent.buffer": "hindsight", "agent.n_steps": steps})
    assert not list(tmp_path.rglob("*.toml"))


@pytest.mark.parametrize(("agent", "env"), [("dqn", Bits), ("sac", Point)])
def test_it_resumes_exactly(stop_at, agent, env):
    assert resumes_exactly(stop_at, agent, env, 600, EAGER | {"agent.buffer_size": 200})


@pytest.mark.slow
def test_envs_in_workers_give_the_same_run():
    runs = [quick("dqn", Bits, 200, settings=EAGER | {"run.workers": w}) for w in (False, True)]
    assert outcome(runs[0]["run"])[2] == outcome(runs[1]["run"])[2]


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "env", "steps"), [("dqn", Bits, "60k"), ("ddpg", Point, "7k")])
def test_it_learns_goals_that_plain_replay_does_not(agent, env, steps):
    def successes(buffer):
        settings = {"agent.buffer": buffer, "run.evaluations": 1, "run.eval_episodes": 50}
        run = zoo.train(agent, env, steps=steps, settings=settings, progress=False)
        return mean(run["score"], "is_success")

    assert successes("hindsight") > 0.9
    assert successes("replay") < 0.5
