"""Games whose players share one policy. In `tasks.Crowd`, player i leaves after i + 1 steps."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import tasks
import zoo
import zoo.testing
from runs import agent_on, mean, quick, resumes_exactly

CROWD = "tasks:Crowd"
SPREAD = "mpe2.simple_spread_v4"
SMALL = {"agent.n_steps": 4, "agent.hidden": [8]}


class Echo(zoo.Policy):
    def __init__(self):
        super().__init__(spaces.Discrete(3), spaces.Discrete(3))

    def act(self, observations, deterministic):
        return observations


@pytest.mark.slow
def test_the_score_is_the_mean_return_over_the_players():
    result = zoo.evaluate(CROWD, Echo(), episodes=20)
    assert (result["episodes"], mean(result), mean(result, "steps")) == (20, (1 + 2 + 3) / 3, 3)
    assert (list(result["metrics"]), result["opponent"]) == (["return", "steps"], None)
    assert mean(zoo.play(CROWD, Echo(), record="a.gif", episodes=2)) == 2
    assert mean(zoo.evaluate(CROWD, Echo(), settings={"env.time_limit": 2})) == pytest.approx(5 / 3)
    assert mean(zoo.evaluate(CROWD, Echo(), settings={"env.wrappers": "tasks:Bonus"})) == 2


def test_each_player_is_a_row_whose_episodes_follow_one_another():
    rollout = agent_on("a2c", CROWD, 1, n_steps=4).collect(0)
    # In four steps the players take 2, 3 and 4 turns.
    active = rollout.as_array(rollout.observations["active"])
    assert active.T.astype(int).tolist() == [[0, 0, 1, 1], [0, 1, 1, 1], [1, 1, 1, 1]]
    assert rollout.terminated.T.astype(int).tolist() == [[1, 1, 1, 1], [1, 0, 1, 0], [0, 0, 1, 0]]


def test_nothing_is_learned_from_a_player_who_has_left():
    agent = agent_on("a2c", CROWD, 1, n_steps=3, normalize_observations=True)
    batches, stored, loss, store = [], [], agent.loss, agent.store
    agent.loss = lambda batch, *rest: batches.append(batch) or loss(batch, *rest)
    agent.store = lambda rows, rollout: stored.append(rows) or store(rows, rollout)
    agent.iterate(0)
    (batch,), (played,) = batches, stored
    assert batch["active"].all()
    # The three rows of players who had left are replaced by three different ones of the other six.
    rows = Counter(batch["advantages"].tolist())
    assert rows.keys() == set(played["advantages"][played["active"]].tolist())
    assert sorted(rows.values()) == [1, 1, 1, 2, 2, 2]
    assert agent.policy.network.inputs.moments.count == 6


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "sil"])
def test_one_policy_learns_from_all_players(agent):
    settings = {"agent.n_steps": 8, "agent.learning_rate": 0.01, "env.masks": True}
    assert mean(quick(agent, CROWD, 2000, settings=settings)["score"]) == 2


def test_a_dataset_has_an_episode_for_each_player():
    data = zoo.rollouts(CROWD, Echo(), episodes=20, settings={"env.masks": True})
    assert np.bincount(data.lengths).tolist() == [0, 20, 20, 20]
    assert data.actions.tolist() == data.observed(data.rows).tolist()
    assert data.action_masks[data.rows, data.actions].all()
    assert data.terminations.sum() == 60


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "more"),
    [
        (CROWD, {"env.masks": True}),
        (CROWD, {"agent.recurrent": "lstm", "env.frame_stack": 2}),
        ("tasks:Nim", {"env.players": 3}),
    ],
)
def test_games_in_progress_resume_exactly(stop_at, env, more):
    assert resumes_exactly(stop_at, "ppo", env, 480, SMALL | more)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "are_rivals"), [(CROWD, False), ("tasks:Nim", True)])
def test_two_players_are_a_contest_only_on_evidence_or_by_a_setting(env, are_rivals):
    def is_contest(**settings):
        settings = {f"env.{key}": value for key, value in ({"players": 2} | settings).items()}
        return "win" in zoo.evaluate(env, "random", episodes=2, settings=settings)["metrics"]

    assert [is_contest(), is_contest(shared=True)] == [are_rivals, False]
    assert not is_contest(cooperative=True)
    assert is_contest(shared=True, cooperative=False)


def test_a_shared_reward_that_random_play_misses_is_never_reported_as_draws():
    class Sparse(tasks.Crowd):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            self.streak = (getattr(self, "streak", 0) + 1) * (rewards[0] == 1)
            return observations, dict.fromkeys(rewards, float(self.streak > 9)), *rest

    game = partial(Sparse, players=2, shared=True)
    with pytest.raises(zoo.ZooError, match=r"env\.cooperative=true"):
        zoo.evaluate(game, Echo(), episodes=200)
    assert mean(zoo.evaluate(game, Echo(), episodes=200, settings={"env.cooperative": True})) > 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sb3-ppo", CROWD], "players are idle. These can: a2c, ppo"),
        (["lider", CROWD], "these players share their games. These can: a2c, ppo"),
        (["ppo", CROWD, "--set=env.opponent=random"], "takes no opponent"),
        (["ppo", CROWD, "--set=run.pool=uniform"], "run.pool is for two-player contests"),
        (["ppo", "CartPole-v1", "--set=env.cooperative=true"], "has one player"),
    ],
)
def test_what_cannot_work_exits_2_before_anything_is_written(command, words, cause):
    assert cause in command("train", *words, code=2)
    assert not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "form", "more"),
    [
        ("ppo", "parallel_env", {}),
        ("a2c", "env", {"env.N": 2}),
        ("ddpg", "parallel_env", {"env.continuous_actions": True, "agent.learning_starts": 24}),
        ("sb3-ppo", "parallel_env", {"agent.batch_size": 8}),
    ],
)
def test_simple_spread_trains_in_either_form(agent, form, more):
    settings = SMALL | more | {"env.max_cycles": 3, "run.envs": 2, "run.evaluations": 1}
    score = quick(agent, f"{SPREAD}:{form}", 96, settings=settings)["score"]
    assert (list(score["metrics"]), mean(score, "steps")) == (["return", "steps"], 3)


def test_make_gives_an_env_that_a_policy_plays_as_a_batch():
    env = zoo.make(CROWD)
    observations, info = env.reset(seed=0)
    *_, info = env.step(Echo().predict(observations)[0])
    assert (info["rewards"].tolist(), info["active"].tolist()) == ([1, 1, 1], [False, True, True])


@pytest.mark.slow
def test_a_team_runs_in_workers_and_passes_the_check():
    settings = SMALL | {"run.workers": True, "run.envs": 2, "run.evaluations": 0}
    assert quick("a2c", CROWD, 48, settings=settings)["steps"] == 48
    zoo.testing.check(CROWD, settings={"env.masks": True})
