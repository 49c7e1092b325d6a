"""Every command takes envs as people write them, or names what is wrong."""

import copy
import pickle
import random
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import habits
import zoo
from runs import outcome
from zoo.envs import infos
from zoo.envs.checks.contract import ContractError, converter
from zoo.envs.wrappers.monitor import Monitor
from zoo.testing import check

BRIEF = {"run.envs": 2, "agent.n_steps": 8, "run.evaluations": 1, "run.eval_episodes": 2}
BENT = "OneArray OneDict WildInfo NoOptions NoSeed Int64ForBytes ListObservation ArrayReward"


def train(env, settings=None, agent="a2c", **arguments):
    settings = BRIEF | (settings or {})
    return zoo.train(agent, env, steps=64, settings=settings, progress=False, **arguments)


def test_an_array_that_the_env_reuses_is_copied():
    data = zoo.rollouts(habits.OneArray, "random", episodes=1)
    assert data.observations.ravel().tolist() == [0, 1, 2, 3, 4]
    data = zoo.rollouts(habits.OneDict, "random", episodes=1)
    assert data.observations["place"].ravel().tolist() == [0, 1, 2, 3, 4]

    env = Monitor(zoo.make_vec(habits.OneArray, 1, frame_stack=3), 0)
    for _ in range(4):
        env.step(np.zeros(1, int))
    assert env.final_observations(np.array([True])).tolist() == [[2, 3, 4]]


def test_a_metric_keeps_its_value_beside_one_of_another_type():
    metrics = zoo.evaluate(habits.MixedMetrics, "random", episodes=64)["metrics"]
    assert (metrics["quality"]["mean"], metrics["return"]["mean"]) == (0.25, 0.25)


def test_merging_infos_changes_no_value():
    collected = {}
    for index, info in enumerate([{"a": 0, "b": 1}, {"a": 0.5, "b": None}, {}]):
        infos.collect(collected, info, index)
    merged = infos.merge(collected, 3)
    assert (merged["a"].tolist(), merged["b"].tolist()) == ([0, 0.5, 0], [1, None, None])
    assert merged["_a"].tolist() == [True, True, False]


def test_the_infos_of_several_processes_are_joined_without_a_change():
    first = {"a": {0: np.int64(1)}, "b": {0: np.float32(2), 1: np.float32(3)}}
    second = {"a": {1: np.float64(0.5)}, "b": {0: None}}
    joined = infos.join([infos.pack(first, 0), infos.pack(second, 2)], 4)
    assert (joined["a"].tolist(), joined["b"].tolist()) == ([1, 0, 0, 0.5], [2, 3, None, None])
    assert joined["_a"].tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    "name", [*BENT.split(), "BeyondBounds", "SavesFiles", "RandomBounds", "wrapped"]
)
def test_an_env_that_only_bends_the_contract_trains_and_passes_the_check(name):
    assert train(f"habits:{name}")["score"]["metrics"]["return"]["mean"] == 4
    check(f"habits:{name}")


@pytest.mark.slow
def test_an_info_may_hold_anything_in_a_worker_too():
    result = train("habits:WildInfo", {"run.workers": True, "run.evaluations": 0})
    assert result["steps"] == 64


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan reward", "the reward is nan"),
        ("infinite reward", "the reward is -inf"),
        ("no reward", "the reward is None"),
        ("two rewards", "has to be one number"),
        ("nan observation", "the observation holds nan"),
        ("huge observation", "the observation holds 1e+300"),
        ("wrong shape", "has the shape (2,)"),
        ("four values", "old Gym API"),
    ],
)
def test_every_command_names_a_broken_contract_and_its_step(command, fault, message):
    env, options = "habits:Faulty", ("--set", f"env.fault={fault}")
    for words in (
        ("train", "ppo", env),
        ("train", "sb3-dqn", env),
        ("eval", env, "--weights", "random"),
        ("collect", env, "--weights", "random", "--episodes", 1, "--out", "data"),
    ):
        output = command(*words, *options, code=2)
        assert (message in output, "in step 3 of an episode" in output) == (True, True), output
    assert not Path("data").exists()
    assert "FAILED" in command("check", env, *options, code=1)


@pytest.mark.slow
def test_a_worker_passes_on_the_cause(command):
    options = "--set", "env.fault=nan reward", "--set", "run.workers=true", "--set", "run.envs=1"
    assert "the reward is nan" in command("train", "a2c", "habits:Faulty", *options, code=2)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (habits.TooLargeForBytes, r"holds 300, which the uint8 of its space, Box\(0, 4"),
        (habits.NoInfo, r"reset did not return \(observation, info\). That is the old Gym API"),
    ],
)
def test_what_cannot_be_converted_is_refused(env, message):
    with pytest.raises(zoo.ZooError, match=message):
        train(env)


@pytest.mark.parametrize(
    ("space", "value", "converted"),
    [
        (spaces.Discrete(3), np.array([2.0]), 2),
        (spaces.Box(0, 1, (1,)), 0.5, [0.5]),
        (spaces.MultiBinary(2), [True, False], [1, 0]),
        (spaces.Discrete(3), 3, None),
        (spaces.Discrete(3), 1.5, None),
        (spaces.MultiDiscrete([2, 2]), [0, -1], None),
        (spaces.Box(0, 9, (1,), np.int64), [0.5], None),
    ],
)
def test_a_value_is_converted_only_without_loss(space, value, converted):
    if converted is None:
        with pytest.raises(ContractError):
            converter(space)(value)
    else:
        result = converter(space)(value)
        assert (result.tolist(), result.dtype) == (converted, space.dtype)


def test_a_seed_decides_what_an_env_draws_from_the_global_generators():
    def played(seed):
        score = zoo.evaluate(habits.GlobalRandomness, "random", episodes=4, seed=seed)["metrics"]
        data = zoo.rollouts(habits.GlobalRandomness, "random", episodes=4, seed=seed)
        return score["return"]["mean"], data.rewards.sum()

    before = random.getstate()
    first = played(0)
    assert random.getstate() == before
    random.random(), np.random.rand()  # noqa: NPY002
    assert played(0) == first
    assert not set(played(1)) & set(first)
    check("habits:GlobalRandomness")


@pytest.mark.slow
def test_training_with_workers_repeats_on_an_env_that_uses_the_global_generators():
    settings = {"run.workers": True, "run.envs": 1, "run.evaluations": 0}
    first, second = (train("habits:GlobalRandomness", settings)["run"] for _ in range(2))
    assert outcome(first) == outcome(second)


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.RecordEpisodeStatistics])
def test_a_factory_that_returns_the_same_object_twice_is_refused(wrap):
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(zoo.ZooError, match="the same env object twice"):
        zoo.evaluate(lambda: wrap(env), "ppo-cartpole")


def test_a_factory_without_arguments_can_be_watched():
    factory = partial(gymnasium.make, "CartPole-v1")
    played = zoo.play(lambda: factory(), "ppo-cartpole", record="pole.gif", max_steps=3)
    assert (played["metrics"]["return"]["mean"], played["cut"]) == (3, 1)


@pytest.mark.parametrize("kind", ["numpy", "python", "default_rng", "in step", "built", "constant"])
def test_an_env_that_seeds_generators_itself_repeats_with_a_seed_and_differs_with_another(kind):
    first, again, other = (
        zoo.evaluate(partial(habits.Reseeds, kind), "random", episodes=48, seed=seed)["metrics"]
        for seed in (0, 0, 1)
    )
    assert first == again != other
    assert first["return"]["std"] > 0.3  # that of four uniform numbers is 0.58


def test_an_env_that_cannot_be_built_is_traced_to_its_line(command):
    Path("picky.py").write_text("def make(size=0):\n    assert size > 2\n")
    output = command("train", "a2c", "picky:make", code=2)
    assert f"(AssertionError, in line 2 of {Path.cwd() / 'picky.py'}: assert size > 2)" in output
    assert "--debug" in output
    Path("reads.py").write_text("import json\ndef make():\n    json.loads('')\n")
    assert f"line 3 of {Path.cwd() / 'reads.py'}" in command("train", "a2c", "reads:make", code=2)


def test_an_old_gym_env_with_no_seed_method_trains_inside_shimmy():
    import gym
    from shimmy import GymV21CompatibilityV0

    class Old(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self):
            self.cue = random.randrange(2)
            return self.cue

        def step(self, action):
            return self.cue, float(action == self.cue), True, {}

    result = zoo.train("ppo", lambda: GymV21CompatibilityV0(env=Old()), steps="10k")
    assert result["best"]["metrics"]["return"] == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("name", ["habits:OneDict", "CartPole-v1", "FrozenLake-v1", "snake"])
def test_a_copy_of_a_checked_env_is_an_env_of_its_own(clone, name):
    env, twin = zoo.make(name), zoo.make(name)
    env.reset(seed=0), twin.reset(seed=0)
    env.step(1), twin.step(1)
    clone(env).reset(seed=5)
    np.testing.assert_equal(env.step(1), twin.step(1))


@pytest.mark.parametrize("what", ["Observation", "Reward"])
def test_a_normalising_wrapper_is_refused_with_the_setting_to_use(what):
    wrapper = getattr(gymnasium.wrappers, f"Normalize{what}")
    with pytest.raises(zoo.ZooError, match=f"agent.normalize_{what.lower()}s=true"):
        zoo.evaluate(lambda: gymnasium.wrappers.TimeLimit(wrapper(habits.Walk()), 9), "random")


def test_the_old_api_is_named_beneath_a_wrapper_too():
    with pytest.raises(zoo.ZooError, match="old Gym API"):
        zoo.evaluate(lambda: gymnasium.wrappers.FlattenObservation(habits.NoInfo()), "random")


def test_a_run_keeps_all_that_it_learned_when_its_env_breaks():
    with pytest.raises(zoo.ZooError, match="reward is nan") as caught:
        train(partial(habits.BreaksLate, 19), {"run.evaluations": 0}, out="run")
    assert caught.value.__notes__ == ["run keeps its checkpoint from step 38."]
    assert zoo.resume("run", env=habits.Walk)["status"] == "finished"


def test_a_metric_may_not_take_the_name_of_the_return():
    class Named(habits.Walk):
        metadata = {"episode_metrics": ["return"]}  # noqa: RUF012

    with pytest.raises(zoo.ZooError, match="zoo reports 'return' itself"):
        zoo.evaluate(Named, "random")
