from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import runs
import toys
import zoo
from runs import outcome
from zoo.envs.wrappers.monitor import Monitor

agent_on = partial(runs.agent_on, "lider")


class Inflation(toys.Noisy):
    """Two steps an episode. Each pays `self.pay`, which a test can change."""

    pay = 1.0

    def step(self, action):
        self.now += 1
        return np.float32([self.now]), self.pay, self.now == 2, False, {}


def refreshed(pay, **settings):
    """Return an agent that stored episodes paying 1 a step, and refreshed them at `pay`."""
    agent = agent_on(Inflation, 2, n_steps=2, gamma=1, sil_batch_size=2, **settings)
    agent.iterate(0)
    agent.iterate(0)
    agent.setup.env.unwrapped.set_attr("pay", [1.0, pay])
    for _ in range(10):
        metrics = agent.iterate(0)
    return agent, {name.removeprefix("count/"): value for name, value in metrics.items()}


def test_a_better_refresh_is_learned_from_and_kept_in_r():
    agent, counts = refreshed(3.0)
    assert counts["refreshes"] == counts["accepted"] >= 9
    assert counts["new"] == counts["new_accepted"] == 3 * counts["old"]
    assert len(agent.improved) == counts["old"]  # the old return is the number of steps left
    assert len(agent.replay) == 2 * 12 + 2 * 2
    assert agent.optimizer.state_dict()[0]["step"] == 12 * (1 + 4) + counts["accepted"]
    assert 0 < counts["sampled_r"] < counts["sampled_d"]
    assert 0 < counts["used_old"] <= counts["used_d"]


@pytest.mark.parametrize("pay", [1.0, 0.5])
def test_a_refresh_that_is_no_better_is_discarded(pay):
    agent, counts = refreshed(pay)
    assert counts["refreshes"] >= 9
    assert (counts["accepted"], counts["sampled_r"], len(agent.improved)) == (0, 0, 0)
    assert agent.optimizer.state_dict()[0]["step"] == 12 * (1 + 4)


def test_add_all_keeps_worse_refreshes():
    agent, counts = refreshed(0.5, variant="add_all")
    assert (counts["accepted"], len(agent.improved)) == (0, counts["old"])


def test_one_buffer_adds_refreshes_to_d_and_still_counts_their_origin():
    agent, counts = refreshed(3.0, variant="one_buffer")
    assert len(agent.improved) == 0
    assert len(agent.replay) > 28
    assert counts["sampled_r"] > 0


def test_sample_r_imitates_nothing_else():
    counts = refreshed(3.0, variant="sample_r")[1]
    assert counts["sampled_d"] == 0 < counts["sampled_r"]


def test_the_refresher_is_left_out_of_the_on_policy_update_and_counts_in_the_budget():
    agent = agent_on("keydoor", 32, n_steps=5)
    agent.iterate(0)
    assert (len(agent.buffer), agent.setup.env.steps) == (30 * 5, 32 * 5)


def test_a_refresh_meets_the_time_limit_that_its_episode_met():
    """With a frozen critic, it then gets exactly the old return."""
    agent = agent_on(Inflation, 2, {"time_limit": 1}, learning_rate=1e-30, gamma=0.5)
    for _ in range(4):
        metrics = agent.iterate(0)
    assert metrics["count/refreshes"] > 10
    assert metrics["count/new"] == pytest.approx(metrics["count/old"])
    assert metrics["count/new"] != metrics["count/refreshes"]  # which is what no bootstrap gives


class Lottery(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.random(), True, False, {}

    def snapshot(self):
        return self.np_random.bit_generator.state

    def restore(self, snapshot):
        self.np_random.bit_generator.state = snapshot
        return 0


@pytest.mark.parametrize(("replay_rng", "rate"), [(True, 0), (False, 0.5)])
def test_a_refresh_replays_the_envs_randomness_only_if_asked(replay_rng, rate):
    agent = agent_on(Lottery, 4, replay_luck=replay_rng, n_steps=100, sil_updates=0)
    for _ in range(3):
        metrics = agent.iterate(0)
    assert metrics["count/accepted"] / metrics["count/refreshes"] == pytest.approx(rate, abs=0.1)


@pytest.mark.parametrize("settings", [{}, {"frame_stack": 2, "observation": "board"}])
def test_snake_draws_new_food_after_a_branch_with_a_seed(settings):
    env = Monitor(zoo.make_vec("snake", 2, **settings), 0)
    saved, observations = env.snapshots()[0], env.observation[0].copy()
    frames = observations if settings else None
    env.branch(1, saved, frames)
    assert env.snapshots() == [saved, saved]
    np.testing.assert_array_equal(env.observation[1], observations)
    env.branch(1, saved, frames, seed=5)
    assert env.snapshots()[0] == saved != env.snapshots()[1]


def test_a_branched_episode_is_not_reported():
    env, lengths = Monitor(zoo.make_vec(Inflation, 1), 0), []
    env.on_episodes = lambda envs, rows: lengths.extend(rows[:, 1])
    env.step([0])
    halfway = env.snapshots()[0]
    env.step([0])
    env.branch(0, halfway)
    for _ in range(3):
        env.step([0])
    assert lengths == [2, 2]


def test_atari_snapshots_are_stored_without_their_frames():
    env = Monitor(zoo.make_vec("atari/pong", 1, snapshots=True), 0)
    assert len(env.snapshots()[0]) < 9000 < env.observation.nbytes


@pytest.mark.parametrize("mirror", ["off", "augment", "canonical"])
def test_a_teacher_plays_the_refreshes_and_its_actions_are_stored_as_the_learner_sees_them(mirror):
    settings = {"teacher": "a2c-snake", "mirror": mirror, "variant": "add_all", "sil_updates": 0}
    agent = agent_on("snake", 4, {"time_limit": 30}, n_steps=30, **settings)
    for _ in range(12):
        agent.iterate(0)
    rows, teacher = agent.improved.buffer.state_dict()["columns"], zoo.load("a2c-snake")
    observations, actions = np.asarray(rows["vector"]), np.asarray(rows["actions"]).ravel()
    every, other = np.ones(len(actions), bool), agent.setup.mirror
    as_is = teacher.act(observations, deterministic=True) == actions
    in_mirror = teacher.act(other.observations(observations, every), deterministic=True)
    assert len(actions) > 100
    assert (as_is | (mirror != "off") & (in_mirror == other.actions(actions, every))).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("sil", "snake", {"env.size": 5, "agent.count_bonus": 0.1}),
        ("sil", "snake", {"env.observation": "board", "env.frame_stack": 2, "env.size": 5}),
        ("lider", "snake", {"env.size": 5, "agent.variant": "one_buffer", "agent.refreshers": 1}),
        ("lider", "keydoor", {"agent.transformed_bellman": True, "env.horizon": 26}),
        ("lider", "soccer", {"env.actions": "discrete", "env.time_limit": 20}),
    ],
)
def test_buffers_and_counters_resume_exactly(agent, env, settings, stop_at):
    settings = settings | {"run.envs": 4, "run.eval_episodes": 2, "run.evaluations": 1}
    settings |= {"agent.buffer_size": 150, "agent.sil_batch_size": 8, "agent.sil_updates": 1}
    train = partial(zoo.train, agent, env, steps=900, settings=settings, progress=False)
    train(out="whole")
    with stop_at(500):
        assert train(out="broken", time="1h")["status"] == "out of time"
    zoo.resume("broken")
    assert outcome("broken") == outcome("whole")


@pytest.mark.slow
@pytest.mark.parametrize("head", [None, "epsilon:0.1"])
def test_a_run_resumes_without_its_teachers_file(small_run, head):
    teacher = zoo.load(small_run)
    zoo.save(zoo.Head.on(teacher, head) if head else teacher, "teacher")
    settings = {"agent.teacher": "teacher", "env.size": 6, "run.evaluations": 0, "run.envs": 16}
    zoo.train("lider", "snake", steps=500, settings=settings, out="run")
    Path("teacher").unlink()
    assert zoo.resume("run", steps=1000)["status"] == "finished"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("CartPole-v1", "has no snapshot() and restore(). These can: a2c, ppo,"),
        ("keydoor --set run.envs=1", "leaves none to act"),
        ("keydoor --set agent.teacher=a2c-snake", "agent.teacher was trained on"),
        ("keydoor --set agent.teacher=nobody", "agent.teacher cannot be loaded"),
        ("keydoor --set agent.variant=all", "add_all"),
    ],
)
def test_what_cannot_work_is_refused_before_there_is_a_run(command, words, message):
    assert message in command("train", "lider", *words.split(), "--out=run", code=2)
    assert "does not exist" in command("resume", "run", code=2)


@pytest.mark.slow
def test_lider_solves_keydoor():
    assert runs.best_return("lider", "keydoor", goal=7) == 7


def test_the_rest_of_a_refresh_that_was_cut_is_no_actors_episode():
    agent, remembered = agent_on(toys.Noisy, 2, {"time_limit": 10}, n_steps=1, sil_updates=0), []
    agent.episodes._max_length = 3
    for _ in range(20):
        agent.iterate(0)
    agent.remember = lambda episode: remembered.append(len(episode["returns"]))
    for _ in range(50):
        agent.iterate(0)
    assert sum(remembered) == pytest.approx(50, abs=2)  # the one actor's steps
