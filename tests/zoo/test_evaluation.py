import json
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import toys
import zoo
from runs import logged
from zoo.policies.evaluation import summarise
from zoo.training.curve import Curve


def test_each_env_plays_a_fixed_count_so_short_episodes_are_not_favoured():
    counter = count()
    result = zoo.evaluate(lambda: toys.Clock(1 + next(counter) % 2 * 98), "random", episodes=32)
    assert result["metrics"]["steps"]["mean"] == 50


@pytest.mark.parametrize(("max_steps", "steps"), [(None, 10_000), (7, 7)])
def test_an_endless_env_does_not_hang(max_steps, steps):
    result = zoo.evaluate(toys.Clock, "random", episodes=1, max_steps=max_steps)
    assert (result["metrics"]["steps"]["mean"], result["at_max_steps"]) == (steps, 1)


def test_a_summary_matches_tables_of_student_and_wilson():
    summary = summarise(np.array([2, 4, np.nan, 6.0]))
    assert (summary["mean"], summary["std"], summary["count"]) == (4, 2, 3)
    assert summary["ci95"] == pytest.approx([4 - 4.9683, 4 + 4.9683], abs=1e-4)
    assert summarise(np.ones(10))["ci95"] == pytest.approx([0.7225, 1], abs=1e-4)


def test_a_seed_repeats_an_evaluation_and_another_changes_it():
    first, again, other = (zoo.evaluate("snake", "random", seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first["metrics"] != other["metrics"]


def test_a_short_last_point_is_divided_by_its_own_count():
    curve = Curve(["return"], 2, budget=10)
    points = curve.add(np.array([[1.0], [3], [5], [7], [20]]), 10) + curve.remainder()
    assert [(p["episodes"], p["metrics"]["return"]) for p in points] == [(2, 2), (2, 6), (1, 20)]


@pytest.mark.slow
def test_the_best_weights_are_those_of_the_best_evaluation(train_small, command):
    train_small("run", 20_480, {"run.evaluations": 10})
    rows = logged("run", "evaluation")
    best = max(rows, key=lambda row: (row["metrics"]["return"], row["steps"]))
    assert len(rows) == 10
    assert command("info", "run/best.safetensors", "--json")["steps"] == best["steps"]


def test_evaluating_does_not_change_what_is_learned(train_small, small_run):
    train_small("run", settings={"run.evaluations": 0})
    unevaluated, evaluated = (zoo.load(Path(run, "last.safetensors")) for run in ("run", small_run))
    torch.testing.assert_close(unevaluated.state_dict(), evaluated.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_weights_carry_their_normaliser_and_wrappers_into_a_fresh_process(process):
    settings = {"agent.normalize_observations": True, "env.frame_stack": 2, "env.g": 3.0}
    settings["run.evaluations"] = 0
    zoo.train("a2c", "Pendulum-v1", steps=2000, out="run", settings=settings)
    policy = zoo.load("run")
    assert policy.network.inputs.moments.count >= 1000
    assert (policy.make_env().unwrapped.g, policy.observation_space.shape) == (3, (6,))
    child = process("eval", "Pendulum-v1", "--weights", "run", "--episodes", 3, "--json")
    assert json.loads(child.communicate()[0]) == zoo.evaluate(weights=policy, episodes=3)


def test_weights_play_on_a_board_of_another_size(small_run):
    assert zoo.load(small_run).make_env(size=20).boards.settings.size == 20
    assert zoo.evaluate("snake", small_run, episodes=2, settings={"env.size": 20})["episodes"] == 2


def test_predict_takes_one_observation_or_a_batch(small_run):
    policy, twin = zoo.load(small_run, seed=0), zoo.load(small_run, seed=0)
    observations, _ = zoo.make_vec("snake", 5).reset(seed=0)
    actions, state = policy.predict(observations, state="kept")
    assert (actions.shape, state) == ((5,), "kept")
    assert [twin.predict(one)[0] for one in observations] == actions.tolist()
    with pytest.raises(zoo.ZooError, match=r"takes Box\(128,\) observations"):
        policy.predict(np.zeros(4))


def test_a_new_run_starts_from_the_whole_network(train_small):
    train_small("first", settings={"agent.normalize_observations": True, "agent.network": "mlp"})
    train_small("run", 1, {"agent.learning_rate": 1e-12}, weights="first", seed=9)
    old, new = (zoo.load(run).network.state_dict() for run in ("first", "run"))
    assert "critic.weight" in old
    assert new["inputs.moments.count"] > old["inputs.moments.count"]
    for name in (name for name in old if "moments" not in name):
        np.testing.assert_allclose(new[name], old[name], atol=1e-9)


def test_a_factorys_run_needs_the_factory_again():
    factory = partial(toys.Clock, length=3)
    zoo.train("a2c", factory, steps=64, out="run")
    with pytest.raises(zoo.ZooError, match="Pass that factory"):
        zoo.resume("run", steps=4096)
    assert zoo.evaluate(factory, "run")["metrics"]["return"]["mean"] == 3


def test_a_space_that_no_file_can_describe_is_refused_before_training():
    env = partial(toys.Cue, spaces.Text(3), ["a", "b"], spaces.Discrete(2), [0, 1])
    with pytest.raises(zoo.ZooError, match="no support for Text"):
        zoo.train("a2c", env)


@pytest.mark.parametrize("function", [zoo.evaluate, zoo.rollouts])
def test_a_policy_plays_on_one_thread_and_leaves_torch_as_it_was(function, monkeypatch, request):
    during = []
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    step = toys.Clock.step

    def recording_step(env, action):
        during.append(torch.get_num_threads())
        return step(env, action)

    monkeypatch.setattr(toys.Clock, "step", recording_step)
    monkeypatch.setattr("zoo.policies.rollouts.env_checksums", lambda env: {})  # it steps the env
    function(toys.Clock, "random", episodes=1, max_steps=3)
    assert (during, torch.get_num_threads()) == ([1, 1, 1], 2)
