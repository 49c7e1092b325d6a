from pathlib import Path

import gymnasium
import numpy as np
import pytest

import toys
import zoo


def test_settings_are_the_keyword_arguments_of_an_id_in_any_letter_case():
    assert zoo.make("pendulum-V1", g=1.62).unwrapped.g == 1.62


def test_a_misspelt_argument_is_named_with_its_nearest_match():
    with pytest.raises(zoo.ZooError, match=r"Did you mean 'env\.is_slippery'"):
        zoo.make("FrozenLake-v1", slippery=False)


@pytest.mark.parametrize(("settings", "steps"), [({}, 200), ({"time_limit": 300}, 300)])
def test_the_time_limit_replaces_that_of_the_id(settings, steps):
    result = zoo.evaluate("Pendulum-v1", "random", episodes=1, settings={"env": settings})
    assert result["metrics"]["steps"]["mean"] == steps


@pytest.mark.slow
def test_an_id_registered_in_this_process_works_in_workers():
    gymnasium.register("LocalClock-v0", toys.Clock, kwargs={"length": 2})
    env = zoo.make_vec("LocalClock-v0", 2, workers=True)
    env.reset(seed=0)
    assert [env.step(np.zeros(2, int))[2].all() for _ in range(2)] == [False, True]
    env.close()


def test_a_class_in_the_current_folder_is_an_env():
    Path("my_clock.py").write_text("from toys import Clock as Mine\n")
    assert zoo.make("my_clock:Mine", length=4).length == 4


@pytest.mark.slow
def test_a_module_named_by_a_file_is_never_imported(command):
    command("train", "a2c", "toys:Clock", "--set", "env.length=3", "--steps", 64, "--out", "run")
    assert "imports nothing that a file names" in command("resume", "run", code=2)
    with pytest.raises(zoo.ZooError, match="imports nothing"):
        zoo.load("run").make_env()
    assert (
        command("resume", "run", "--env", "toys:Clock", "--steps", 4096, "--json")["steps"] >= 4096
    )


def test_the_gymnasium_id_of_snake_is_snake():
    assert zoo.evaluate("zoo/Snake-v0", "greedy", episodes=1)["env"] == "snake"
