"""Which copies of an env may share a process, and how many are open at once."""

import sys
from functools import partial
from itertools import count
from pathlib import Path

import gymnasium
import pytest

import copies
import habits
import zoo
from runs import logged, mean, outcome, quick, resumes_exactly
from steered import Shop
from zoo.envs import independence
from zoo.envs.config import EnvConfig
from zoo.training import env_workers
from zoo.training.config import About

TWO = {"run.envs": 2, "run.eval_envs": 2, "agent.n_steps": 8}
LENGTHS = count(1)


@pytest.fixture
def _command_line(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["zoo"])


def doubt(env, patience=None, **settings):
    return independence.doubt(EnvConfig.of(env, settings).resolve().describe(), patience)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (copies.OneWorld, {}),
        (copies.OneWorld, {"length": 700}),  # which shows only in an episode's last reward
        (copies.OneWorld, {"noise": True}),
        (copies.OneWorld, {"length": 1200}),  # whose end the test never reaches
        (copies.Cue, {}),
        (copies.Cue, {"length": 5, "paid_from": 9}),  # like a goal that random play never finds
        (copies.CueInFile, {}),  # two copies in step would never show it
        (copies.CueInFile, {"length": 40}),
        (copies.cartpole_that_shows_changes, {}),
        (copies.ClosesForAll, {}),
        (copies.Licensed, {}),
        (habits.ClassList, {}),
        (copies.cartpole_with_shared_bonus, {}),
        ("CartPole-v1", {"wrappers": [copies.SharedBonus]}),
        ("snake", {"wrappers": [copies.SharedBonus]}),
    ],
)
def test_copies_that_may_share_state_are_doubted(env, settings):
    assert doubt(env, **settings)


@pytest.mark.parametrize(
    "env",
    [
        copies.UnseededGenerators,
        copies.NextDay,
        copies.KeepsBooks,
        copies.WithSensor,
        habits.GlobalRandomness,
        lambda: copies.Counter(next(LENGTHS)),  # each copy has another length
        partial(copies.Vouched, noise=True),
        partial(habits.Reseeds, "default_rng"),
        "tasks:Nim",
        "tasks:Crowd",
    ],
)
def test_ordinary_habits_leave_no_doubt(env):
    description = EnvConfig.of(env).resolve().describe()
    before = copies.MODULE_RNG.bit_generator.state
    assert independence.doubt(description, None) is None
    assert copies.MODULE_RNG.bit_generator.state == before


def test_a_shared_value_is_named():
    assert "rewrites 'task.cue'" in doubt(copies.Cue)
    assert "rewrites 'LAST_SEEN'" in doubt(copies.cartpole_that_shows_changes)


def test_noise_is_named_as_the_cause_and_so_is_the_way_to_vouch():
    with pytest.raises(zoo.ZooError, match=r"does not repeat.*independent_copies"):
        zoo.train("a2c", copies.Counter, settings={"env.noise": True})


def test_a_noisy_run_from_before_the_test_resumes(monkeypatch, caplog):
    with monkeypatch.context() as older:
        older.setattr(env_workers, "doubt", lambda *_: None)
        older.setattr("zoo.training.planning.About", partial(About, format=2))
        quick("a2c", copies.Counter, 64, "run", settings={"env.noise": True})
    assert zoo.resume("run", env=copies.Counter, steps=256, progress=False)["steps"] >= 256
    assert "go on sharing a process" in caplog.text


def test_a_test_that_gives_up_leaves_doubt():
    assert doubt(copies.Counter, patience=1e-9) == "it is too slow to test"


@pytest.mark.parametrize("settings", [{}, {"env.noise": True}])
def test_doubted_copies_are_played_one_at_a_time(settings):
    assert mean(zoo.evaluate(copies.OneWorld, "random", settings=settings)) == 5
    data = zoo.rollouts(copies.OneWorld, "random", episodes=3, settings=settings)
    assert data.rewards.sum() == 15


def test_a_deterministic_policy_gets_the_same_score_on_any_number_of_copies():
    lake = partial(gymnasium.make, "FrozenLake-v1")
    run = quick("a2c", lake, 16)["run"]
    first, *others = (
        zoo.evaluate(lake, run, episodes=37, envs=envs, deterministic=True)["metrics"]["steps"]
        for envs in (None, 1, 5)
    )
    assert first["std"] > 0
    assert [each["mean"] for each in others] == [first["mean"]] * 2


@pytest.mark.slow
@pytest.mark.usefixtures("_command_line")
@pytest.mark.parametrize("habit", [{}, {"env.noise": True}, {"env.pause": 1e-4}])
def test_doubted_copies_train_in_a_process_each(habit, monkeypatch, caplog):
    monkeypatch.setattr(env_workers, "PATIENT", 1e-9 if "env.pause" in habit else 1e9)
    result = quick("a2c", "copies:OneWorld", 64, "run", settings=TWO | habit)
    rows = [row for kind in ("episodes", "evaluation", "score") for row in logged("run", kind)]
    assert {row["metrics"]["return"] for row in rows} == {5}
    assert result["workers"] == 2
    assert "gets a process of its own" in caplog.text


@pytest.mark.parametrize("settings", [{}, {"run.workers": False}, {"env.noise": True}])
def test_a_script_is_asked_as_workers_would_not_see_its_variables(settings):
    with pytest.raises(zoo.ZooError, match=r"run\.envs=1.*run\.workers=true"):
        zoo.train("a2c", copies.OneWorld, settings=settings)
    assert not Path("runs").exists()
    assert mean(quick("a2c", copies.OneWorld, 64, settings={"run.envs": 1})["score"]) == 5


def test_an_offline_agent_evaluates_doubted_copies_one_at_a_time():
    data = zoo.rollouts(copies.OneWorld, "random", episodes=4)
    result = zoo.train("bc", copies.OneWorld, data=data, steps=4, progress=False)
    assert mean(result["score"]) == 5


@pytest.mark.slow
@pytest.mark.usefixtures("_command_line")
@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("OneFile", "even in separate processes"),
        ("CueInFile", "even in separate processes"),
        ("Licensed", "no free seat"),
    ],
)
def test_copies_that_no_process_can_separate_are_refused(command, env, cause):
    output = command("train", "a2c", f"copies:{env}", code=2)
    assert cause in output
    assert "run.envs=" in output
    assert not list(Path().glob("seat-*"))


def test_check_finds_shared_state(command):
    assert "may disturb each other" in command("check", "habits:ClassList", code=1)


@pytest.mark.parametrize(
    ("agent", "seats", "workers"),
    [
        ("ppo", 1, None),
        ("dqn", 2, None),
        ("sil", 2, None),
        pytest.param("sb3-a2c", 2, None, marks=pytest.mark.slow),
        pytest.param("a2c", 1, True, marks=pytest.mark.slow),
        pytest.param("a2c", 3, True, marks=pytest.mark.slow),
    ],
)
def test_no_more_copies_are_open_than_the_user_set(agent, seats, workers):
    settings = {"env.seats": seats, "run.envs": seats, "run.workers": workers}
    settings |= {"run.evaluations": 5, "agent.n_steps": 4}
    result = quick(agent, copies.Licensed, 400, "run", settings=settings)
    assert len(logged("run", "evaluation")) == 5
    assert len(Path("openings").read_text()) <= 2 * seats + 5  # to describe, hash and test it
    rows = logged("run", "episodes") + logged("run", "evaluation")
    assert {(row["metrics"]["steps"], int(row["metrics"]["return"])) for row in rows} == {(5, 5)}

    again = zoo.evaluate(copies.Licensed, "run", episodes=4, seed=2**32)
    assert mean(again) == pytest.approx(mean(result["score"]), abs=1e-9)
    zoo.rollouts(copies.Licensed, "run", episodes=8)
    zoo.resume("run", env=copies.Licensed, steps=500, progress=False)
    assert not Path("refused").exists()


def test_evaluating_too_many_copies_names_the_flag(command):
    words = "eval", "copies:Licensed", "--weights=random", "--set=env.seats=3"
    assert "--envs N" in command(*words, code=2)
    assert command(*words, "--envs=3", "--json")["episodes"] == 100


def test_borrowing_envs_with_snapshots_does_not_change_training(stop_at):
    settings = {"agent.n_steps": 3, "run.evaluations": 4, "run.deterministic": True}
    assert resumes_exactly(stop_at, "a2c", copies.Saved, 240, settings)
    quick("a2c", copies.Saved, 240, "apart", settings=settings | {"run.eval_envs": 4})
    assert outcome("apart")[0] == outcome("whole")[0]


def test_a_run_that_stopped_with_its_envs_lent_resumes_exactly_and_says_nothing(stop_at, caplog):
    assert resumes_exactly(stop_at, "a2c", Shop, 256, {"agent.n_steps": 8})
    assert "will differ" not in caplog.text


def test_no_transition_spans_an_evaluation_on_borrowed_envs():
    class Watched(zoo.lookup("agent", "dqn")):
        def update(self, rows, progress):
            # Three steps from the start of an episode have no reward, nor a termination.
            assert not (rows["rewards"][rows["vector"][:, 0] == 0] != 0).any()
            assert (rows["next vector"] > rows["vector"]).all()
            self.metrics.add({"checked": 1.0})

    class Shows(copies.Counter):
        def observation(self):
            return [self.steps / 10]

    settings = {"agent.n_steps": 3, "agent.learning_starts": 0, "run.evaluations": 9}
    quick(Watched, Shows, 400, "run", settings=settings)
    assert len(logged("run", "evaluation")) == 9
    assert logged("run", "update")[-1]["metrics"] == {"checked": 1}


def test_the_closing_score_is_of_new_copies():
    settings = {"run.envs": 2, "run.eval_episodes": 6}
    assert mean(quick("a2c", copies.NextRow, 100, settings=settings)["score"]) == 1


def test_borrowing_cuts_ever_longer_episodes_of_an_endless_env(monkeypatch):
    monkeypatch.setattr("zoo.envs.wrappers.monitor.FIRST_CUT", 20)
    monkeypatch.setattr("zoo.training.selection.ENDLESS_LIMIT", 20)
    settings = {"env.length": 10**9, "run.envs": 1, "run.evaluations": 20, "agent.n_steps": 10}
    quick("a2c", copies.Counter, 200, "run", settings=settings)
    assert [row["steps"] for row in logged("run", "evaluation")] == [20, 60, 140, 200]


def test_borrowing_waits_until_training_has_ended_an_episode():
    settings = {"env.length": 30, "run.envs": 1, "run.evaluations": 10, "agent.n_steps": 10}
    quick("a2c", copies.Counter, 100, "run", settings=settings)
    assert [row["steps"] for row in logged("run", "evaluation")] == [30, 60, 90, 100]


@pytest.mark.parametrize("settings", [{}, {"env.wrappers": "copies:SharedBonus"}])
def test_borrowed_envs_get_a_step_limit_for_the_evaluation_alone(monkeypatch, settings):
    monkeypatch.setattr("zoo.training.selection.ENDLESS_LIMIT", 20)
    settings |= {"env.length": 10**9, "run.envs": 1, "run.evaluations": 1, "agent.n_steps": 10}
    score = quick("a2c", copies.Counter, 50, settings=settings)["score"]
    assert (score["cut"], mean(score, "steps"), mean(score)) == (4, 20, 0)
