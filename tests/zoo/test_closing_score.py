"""The closing score of a run, its action mode, and the step limit of its episodes."""

import signal

import gymnasium
import numpy as np
import pytest

import habits
import toys
import zoo
from runs import logged, mean
from zoo.training.selection import episode_limit


@pytest.mark.slow
def test_the_closing_score_is_not_biased_by_the_choice_of_weights(command):
    settings = {"run.eval_episodes": 2, "run.envs": 16, "agent.n_steps": 64}
    result = zoo.train("a2c", "habits:Lottery", steps="40k", out="run", settings=settings)
    score = result["score"]
    low, high = score["metrics"]["return"]["ci95"]
    assert score["episodes"] == 512  # a twentieth of 40,960 steps, at four steps each
    assert -0.2 < low < 0 < high < 0.2

    again = zoo.evaluate("habits:Lottery", "run", episodes=512, seed=2**32)
    assert again["metrics"] == score["metrics"]
    assert result["best"]["metrics"]["return"] == mean(score)
    assert command("info", "run", "--json")["best"]["metrics"]["return"] == mean(score)


def test_the_command_ends_with_an_interval_and_a_next_step_that_works(command):
    output = command("train", "a2c", "habits:Lottery", "--steps", 256, "--out", "run")
    assert "95% interval" in output
    assert output.endswith("zoo eval habits:Lottery --weights run\n")
    assert "zoo play CartPole-v1" in command("train", "a2c", "CartPole-v1", "--steps", 1)


@pytest.mark.parametrize(
    ("env", "asked", "recorded"),
    [(habits.Alternate, None, False), (habits.Alternate, True, True), (habits.Walk, None, True)],
)
def test_the_weights_record_the_better_action_mode(env, asked, recorded):
    zoo.train("ppo", env, steps=2048, out="run", settings={"run.deterministic": asked})
    for name in ("best", "last"):
        assert zoo.load(f"run/{name}.safetensors").deterministic is recorded
    if not recorded:
        assert zoo.evaluate(env, "run", episodes=400)["metrics"]["return"]["mean"] > 1.3


@pytest.mark.parametrize(("longest", "limit"), [(0, 10_000), (5000, 10_000), (12_000, 40_000)])
def test_the_limit_for_an_endless_env_leaves_room_for_twice_the_longest_episode(longest, limit):
    assert episode_limit(longest) == limit


@pytest.mark.slow
def test_evaluations_last_as_long_as_the_episodes_of_training(command):
    settings = {"run.envs": 1, "run.eval_envs": 1, "run.eval_episodes": 1, "run.evaluations": 2}
    settings |= {"agent.n_steps": 1024, "agent.hidden": [], "run.deterministic": True}
    result = zoo.train("a2c", "habits:Marathon", steps=11_000, out="run", settings=settings)
    early, late = logged("run", "evaluation")
    assert (early["cut"], early["metrics"]["return"]) == (1, 0)
    assert (late["cut"], late["metrics"]["return"]) == (0, 7)
    assert result["best"]["metrics"]["return"] == 7

    words = "eval", "habits:Marathon", "--episodes", 1, "--weights"
    assert command(*words, "run", "--json")["metrics"]["return"]["mean"] == 7
    assert "cut 1 episode short" in command(*words, "random")


def test_a_time_limit_wrapper_counts_as_the_envs_own_limit():
    result = zoo.evaluate(
        lambda: gymnasium.wrappers.TimeLimit(toys.Clock(), 10_001), "random", episodes=1
    )
    assert (result["metrics"]["steps"]["mean"], result["cut"]) == (10_001, 0)


class Pays(habits.Walk):
    """Each action has its pay."""

    pay = 1.0, 0.5

    def reward(self, action):
        return self.pay[action]


class Always(zoo.Policy):
    action = 0

    def act(self, observations, deterministic):
        return np.full(len(observations), self.action)

    def state_dict(self):
        return {"action": self.action}

    def load_state_dict(self, state):
        self.action = state["action"]


class Switches(zoo.Agent):
    """It takes action 0, and from the middle of its budget action 1."""

    middle = 0.5

    def __init__(self, setup, settings):
        self.env = setup.env
        self.policy = Always(self.env.single_observation_space, self.env.single_action_space)

    def iterate(self, progress):
        self.policy.action = int(progress >= self.middle)
        self.env.step(self.policy.act(self.env.observation, True))


@pytest.mark.parametrize(("later_pay", "step", "score"), [((0, 0.5), 64, 2), ((1, 0.5), 32, 4)])
def test_the_best_and_the_last_weights_meet_at_the_end(monkeypatch, later_pay, step, score):
    def change(row):
        if row["kind"] == "evaluation":
            monkeypatch.setattr(Pays, "pay", later_pay)

    settings = {"run.evaluations": 2}
    result = zoo.train(Switches, Pays, steps=64, out="run", settings=settings, callback=change)
    assert [row["metrics"]["return"] for row in logged("run", "evaluation")] == [4, 2]
    assert (result["best"]["steps"], mean(result["score"])) == (step, score)
    assert mean(zoo.evaluate(Pays, "run", imports=Always)) == score


def test_the_best_weights_play_again_before_they_beat_later_ones(monkeypatch):
    """So a run that is interrupted, and has no play-off, hands back no stale best."""

    def change(row):
        if row["kind"] == "evaluation":
            monkeypatch.setattr(Pays, "pay", (0, 0.5))
            if row["steps"] == 64:
                signal.raise_signal(signal.SIGINT)

    settings = {"run.evaluations": 4, "run.steps": 128}
    monkeypatch.setattr(Switches, "middle", 0.25)
    with pytest.raises(KeyboardInterrupt):
        zoo.train(Switches, Pays, out="run", settings=settings, callback=change)
    assert mean(zoo.evaluate(Pays, "run", imports=Always)) == 2
