"""env.wrappers, nested settings, and time limits and frame stacks around batched envs."""

import shlex
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import tasks
import toys
import zoo
from runs import mean, quick, resumes_exactly
from zoo.envs.config import EnvConfig
from zoo.spaces import random_actions

DOOR_KEY = "minigrid:MiniGrid-DoorKey-5x5-v0"
BRIEF = "--steps=64", "--set=run.envs=2", "--set=run.evaluations=0", "--set=agent.n_steps=8"


def test_the_first_wrapper_is_applied_first():
    clip = {"name": "ClipReward", "max_reward": 0.5}
    for wrappers, expected in (([clip, "tasks:Bonus"], 10.5), ([tasks.Bonus, clip], 0.5)):
        env = zoo.make("CartPole-v1", wrappers=wrappers)
        env.reset(seed=0)
        assert env.step(0)[1] == expected


@pytest.mark.parametrize("workers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_agent_learns_from_changed_rewards_and_the_return_stays_the_envs(workers):
    settings = {"env.wrappers": "tasks:Bonus", "env.length": 3, "agent.n_steps": 4}
    vector = zoo.make_vec(tasks.TMaze, 1, workers=workers, wrappers="tasks:Bonus")
    vector.reset(seed=0)
    assert vector.step(np.zeros(1, int))[1] == 10
    vector.close()
    result = quick("a2c", "tasks:TMaze", 32, settings=settings)
    assert 0 <= mean(result["score"]) <= 1
    assert mean(zoo.play("tasks:TMaze", result["run"], record="a.gif")) in (0, 1)


def test_weights_record_their_wrappers_which_need_the_users_import(command):
    words = "--set=env.wrappers=tasks:NoVelocities,TimeAwareObservation", "--out=run"
    suggested = shlex.split(command("train", "ppo", "CartPole-v1", *BRIEF, *words).splitlines()[-1])
    assert suggested[-2:] == ["--import", "tasks"]
    assert "add --import tasks," in command("eval", "CartPole-v1", "--weights=run", code=2)
    assert "add --import tasks," in command("resume", "run", code=2)
    assert "add --import tasks," in command("report", "run", code=2)
    assert "add --import tasks," in command(
        "train", "ppo", "CartPole-v1", "--config=run/config.toml", code=2
    )
    assert command("resume", "run", "--steps=128", "--import=tasks", "--json")["steps"] == 128
    assert zoo.load("run", imports="tasks").make_env().observation_space.shape == (3,)


def test_a_file_names_a_wrapper_function_only_if_the_user_names_that_very_one():
    result = quick("a2c", "CartPole-v1", 32, settings={"env.wrappers": "tasks:bonus"})
    assert result["imports"] == ["tasks:bonus"]
    with pytest.raises(zoo.ZooError, match="add --import tasks:bonus,"):
        zoo.evaluate(weights=result["run"], imports="tasks")


def test_a_class_that_no_module_holds_is_passed_again():
    class Local(tasks.Bonus):
        pass

    run = quick("a2c", "CartPole-v1", 32, settings={"env.wrappers": [Local]})["run"]
    assert zoo.evaluate(weights=run, episodes=1, imports=Local)["episodes"] == 1


@pytest.mark.slow
def test_a_sweep_passes_typed_wrappers_to_its_workers(command):
    words = "--agent=a2c", "--env=CartPole-v1", "--seeds=1", "--jobs=1", "--out=sweep", *BRIEF
    output = command("sweep", *words, "--grid=env.wrappers=tasks:Bonus,tasks:NoVelocities")
    [line] = [line for line in output.splitlines() if "zoo report" in line]
    assert len(command(*shlex.split(line)[1:], "--no-clips", "--json")["runs"]) == 2


@pytest.mark.parametrize(
    ("wrappers", "cause"),
    [
        ("FlatenObservation", "Did you mean 'FlattenObservation'?"),
        ("tasks:Missing", "tasks has no wrapper called 'Missing'"),
        ("nowhere:Wrapper", "'nowhere' failed to import"),
        ("NormalizeObservation", "agent.normalize_observations=true"),
        ("NormalizeReward", "agent.normalize_rewards=true"),
        ('{name="ClipReward", most=1}', "unexpected keyword argument 'most'"),
        ("{max_reward=1}", "Each item is a name"),
        ("RecordVideo", "Unknown wrapper"),
    ],
)
def test_a_wrong_wrapper_is_refused_before_anything_is_written(command, wrappers, cause):
    assert cause in command("train", "ppo", "CartPole-v1", f"--set=env.wrappers={wrappers}", code=2)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_minigrids_text_is_named_with_a_way_to_drop_it_that_works(command):
    message = command("train", "ppo", DOOR_KEY, code=2)
    assert "'mission' (MissionSpace)" in message
    fix = shlex.split(message.partition(" add ")[2])
    assert command("train", "ppo", DOOR_KEY, *BRIEF, *fix, "--json")["status"] == "finished"
    words = "--set=env.wrappers=minigrid.wrappers:ImgObsWrapper", "--out=run"
    suggested = shlex.split(command("train", "ppo", DOOR_KEY, *BRIEF, *words).splitlines()[-1])
    assert suggested == ["zoo", "play", DOOR_KEY, "--weights", "run"]
    command(*suggested[1:], "--record=a.gif", "--max-steps=2")


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrappers",
    [
        ["tasks:Bonus"],
        ["tasks:Novelty", "TimeAwareObservation"],
        [{"name": "StickyAction", "repeat_action_probability": 0.5}],
        [{"name": "FrameStackObservation", "stack_size": 2}, "FlattenObservation"],
    ],
)
def test_a_wrapped_env_resumes_exactly(stop_at, wrappers):
    settings = {"env.wrappers": wrappers, "env.length": 7, "env.time_limit": 9, "agent.n_steps": 4}
    assert resumes_exactly(stop_at, "a2c", "tasks:TMaze", 160, settings)


def test_a_wrapper_with_state_that_cannot_be_saved_ends_the_snapshots():
    class Opaque(gymnasium.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.model = object()

    assert isinstance(zoo.make(tasks.TMaze, wrappers=tasks.Bonus), zoo.Snapshots)
    assert not isinstance(zoo.make(tasks.TMaze, wrappers=Opaque), zoo.Snapshots)


def test_a_scripted_policy_is_refused_where_a_wrapper_changes_what_it_sees():
    with pytest.raises(zoo.ZooError, match="written for the bare env"):
        zoo.evaluate("snake", "greedy", settings={"env.wrappers": "FlattenObservation"})


def test_a_dotted_setting_changes_one_entry_of_a_nested_argument():
    def env(config={"duration": 40, "road": {"lanes": 4}}):  # noqa: B006
        made = toys.Clock()
        made.config = config
        return made

    builder = EnvConfig.of(env, {"config.road.width": 2, "config.duration": 3}).resolve()
    assert builder.make().unwrapped.config == {"duration": 3, "road": {"lanes": 4, "width": 2}}
    assert zoo.make(env).unwrapped.config == {"duration": 40, "road": {"lanes": 4}}
    with pytest.raises(zoo.ZooError, match=r"env\.config\.duration\.x reaches into"):
        zoo.make(env, **{"config.duration.x": 1})


def test_is_success_is_reported_only_where_an_env_gives_it():
    result = zoo.evaluate("tasks:TMaze", "random", episodes=20)
    assert 0 < mean(result, "is_success") == mean(result) < 1
    assert list(zoo.evaluate("CartPole-v1", "random", episodes=1)["metrics"]) == ["return", "steps"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("snake", {"size": 5, "time_limit": 6, "frame_stack": 3}),
        ("snake", {"size": 5, "observation": "board", "frame_stack": 2}),
        ("keydoor", {"time_limit": 4}),
        ("CartPole-v1", {"time_limit": 12, "frame_stack": 2}),
    ],
)
def test_a_batched_env_stays_batched_and_plays_as_single_envs_do(name, settings):
    builder = EnvConfig.of(name, settings).resolve()
    batch, singles = builder.make_vec(3), replace(builder, entry=None).make_vec(3)
    assert type(batch.unwrapped) is not type(singles.unwrapped)
    assert batch.single_observation_space == singles.single_observation_space
    np.testing.assert_allclose(batch.reset(seed=0)[0], singles.reset(seed=0)[0])
    endings = 0
    for actions in random_actions(batch.action_space, 60):
        snapshots = batch.snapshot()
        *first_try, _ = batch.step(actions)
        batch.restore(snapshots)
        (*ours, info), (*theirs, expected) = batch.step(actions), singles.step(actions)
        assert data_equivalence(ours, first_try)
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5)
        for index in np.flatnonzero(ours[2] | ours[3]):
            endings += 1
            final = info["final_obs"][index]
            np.testing.assert_allclose(final, expected["final_obs"][index], atol=1e-5)
            for key in set(expected["final_info"]) & {"win", "length", "_win"}:
                assert info["final_info"][key][index] == expected["final_info"][key][index]
    assert endings > 3


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("keydoor", {"env.time_limit": 2}),
        ("snake", {"env.wrappers": {"name": "TimeLimit", "max_episode_steps": 2}}),
    ],
)
def test_a_game_that_a_time_limit_ends_counts_as_not_won(env, settings):
    result = zoo.evaluate(env, "random", episodes=4, settings=settings)
    assert (result["metrics"]["win"]["count"], mean(result, "win")) == (4, 0)


def test_a_batched_env_that_cannot_reset_some_of_its_envs_gives_way_to_single_ones(plug):
    class ResetsAll(tasks.GateBatch):
        def to_reset(self, seed, options):
            wanted = (options or {}).get("reset_mask", np.ones(1))
            return super().to_reset(seed, None if wanted.any() else options)

    def register_envs(register):
        register("partial", lambda: tasks.Gate(), vector=tasks.GateBatch)
        register("whole", lambda: tasks.Gate(), vector=ResetsAll)

    plug(zoo_register_envs=register_envs)
    for name, is_batched in (("partial", True), ("whole", False)):
        vector = zoo.make_vec(name, 3, time_limit=2, action_masks=True)
        assert isinstance(vector.unwrapped, tasks.GateBatch) == is_batched
        result = zoo.evaluate(name, "random", episodes=5, settings={"env.time_limit": 2})
        assert mean(result, "steps") == 2
