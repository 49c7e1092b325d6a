"""A run's config.toml gives the same run again, or says what is missing."""

import shutil
from pathlib import Path

import pytest

import zoo
from runs import outcome

BRIEF = {"run.evaluations": 1, "run.eval_episodes": 1, "run.envs": 2, "agent.n_steps": 8}


def start_from(weights, out):
    zoo.train("ppo", "CartPole-v1", steps=16, weights=weights, out=out, settings=BRIEF)
    return Path(out, "config.toml").absolute()


@pytest.mark.slow
def test_a_rerun_finds_the_starting_weights_from_any_directory(monkeypatch, tmp_path):
    start_from("ppo-cartpole", "first")
    start_from("first", "second")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for run in ("first", "second"):
        zoo.train("ppo", "CartPole-v1", config=tmp_path / run / "config.toml", out=run)
        assert outcome(run) == outcome(tmp_path / run)


@pytest.mark.slow
def test_starting_weights_that_changed_or_are_gone_are_named():
    start_from("ppo-cartpole", "first")
    config = start_from("first", "second")
    shutil.copy("second/last.safetensors", "first/best.safetensors")
    with pytest.raises(zoo.ZooError, match="'first', which have changed since"):
        zoo.train("ppo", "CartPole-v1", config=config)
    shutil.rmtree("first")
    with pytest.raises(zoo.ZooError, match="'first', which cannot be found"):
        zoo.train("ppo", "CartPole-v1", config=config)
    assert zoo.train("ppo", "CartPole-v1", config=config, weights="second")["steps"] == 16


def test_starting_weights_with_no_checksum_have_to_be_named():
    """Format 1 records none, and shipped weights change between releases."""
    config = start_from("ppo-cartpole", "first")
    config.write_text(config.read_text().replace("weights_sha256", "unknown"))
    with pytest.raises(zoo.ZooError, match=r"may have changed since\. Give them with --weights"):
        zoo.train("ppo", "CartPole-v1", config=config)


def test_a_sweep_refuses_a_config_with_starting_weights():
    config = start_from("ppo-cartpole", "first")
    with pytest.raises(zoo.ZooError, match="these runs start from scratch"):
        zoo.sweep("ppo", "CartPole-v1", config=config, out="sweep")


def test_a_rerun_learns_from_the_same_data_or_says_that_it_changed(command):
    collect = "collect", "CartPole-v1", "--weights", "random", "--episodes", 2, "--out", "data"
    command(*collect, "--seed", 1)
    zoo.train("bc", data="data", steps=4, out="first")
    zoo.train("bc", config="first/config.toml", out="second")
    assert outcome("second") == outcome("first")
    shutil.rmtree("data")
    with pytest.raises(zoo.ZooError, match="names data that cannot be read"):
        zoo.train("bc", config="first/config.toml")
    command(*collect, "--seed", 2)
    with pytest.raises(zoo.ZooError, match="has changed since"):
        zoo.train("bc", config="first/config.toml")
