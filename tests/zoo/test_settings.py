from pathlib import Path

import pytest
import torch
from pydantic import Field

import zoo
from zoo.settings.model import validate
from zoo.settings.parsing import parse_count, parse_duration, parse_value
from zoo.storage.files import read_toml
from zoo.training.config import RunSettings
from zoo.training.machine import tuned_for


@pytest.mark.parametrize("text", ["200000", "200_000", "2e5", "200k", "200K", "0.2M", " 2E+5 "])
def test_a_count_is_parsed_in_every_notation(text):
    assert parse_count(text) == 200_000


@pytest.mark.parametrize("text", ["", "1.5", "-3", "2 lakh", "1e999", "nan", "200,000"])
def test_a_malformed_count_is_refused(text):
    with pytest.raises(ValueError, match="whole count"):
        parse_count(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("30s", 30), ("10m", 600), ("1h30m", 5400), ("0.5 min", 30)]
)
def test_a_duration_is_parsed_as_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3e-4", 3e-4),
        (".5", 0.5),
        ("True", True),
        ("null", None),
        ("none", "none"),
        ("64,64", [64, 64]),
        ("(64, 64)", [64, 64]),
        ("-dist", "-dist"),
        ("8x8", "8x8"),
        ("__import__('os')", "__import__('os')"),
    ],
)
def test_a_value_is_parsed_and_never_evaluated(text, value):
    assert parse_value(text) == value


def test_flags_override_the_config_file_and_the_preset(command):
    Path("mine.toml").write_text("[agent]\ngamma = 0.5\nn_steps = 2\n[run]\nsteps = '1k'\nseed = 1")
    sets = ["--set", "agent.n_steps=3", "--set", "run.evaluations=0", "--set", "run.seed=2"]
    command("train", "a2c", "snake", "--config", "mine.toml", *sets, "--seed", 3, "--out", "run")
    config = read_toml(Path("run/config.toml"))
    assert config["agent"]["buffer"] == "rollout"  # the default
    assert config["agent"]["activation"] == "relu"  # the preset
    assert (config["agent"]["gamma"], config["run"]["steps"]) == (0.5, 1000)
    assert (config["agent"]["n_steps"], config["run"]["seed"]) == (3, 3)


def test_a_runs_config_reruns_it_exactly(small_run):
    zoo.train("a2c", "snake", config=small_run / "config.toml", preset="none", out="again")
    last = "last.safetensors"
    assert Path("again", last).read_bytes() == (small_run / last).read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf[env]\r\nsize = 5\r\n",
        b"env.size = 5",
        b'"env.size" = 5 # \xc3\xa9\n\n',
        b"[ENV]\n\tsize = '5'",
    ],
)
def test_a_config_as_people_save_it_reads_like_a_clean_one(content):
    Path("mine.toml").write_bytes(content)
    zoo.train(
        "a2c", "snake", config="mine.toml", steps=1, out="run", settings={"run.evaluations": 0}
    )
    assert zoo.load("run").make_env().boards.settings.size == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[env]\nsize = 5".encode("utf-16"), "Save it as UTF-8"),
        (b"env:\n  size: 5", "not valid TOML"),
        (rb'env.map = "C:\Users\me\map.txt"', "backslashes needs single quotes"),
        (b"size = 5", "needs one of three sections"),
        (b"[about]\nformat = 99", "Upgrade zoo"),
    ],
)
def test_a_config_that_cannot_be_read_names_the_cause(content, message):
    Path("mine.toml").write_bytes(content)
    with pytest.raises(zoo.ZooError, match=message):
        zoo.train("a2c", "snake", config="mine.toml")


def test_tuning_torch_keeps_products_in_float32():
    a = torch.randn(256, 256, generator=torch.Generator().manual_seed(0))
    with tuned_for(RunSettings(device="cpu")):
        product = a @ a
    assert (product - a.double() @ a.double()).abs().max() < 1e-3  # bfloat16 is off by about 0.2


@pytest.mark.parametrize(
    ("env", "setting", "message"),
    [
        ("Pendulum-v1", "env.g=9,81", "Check env.g=[9, 81]"),
        ("snake", "agent.learning_rate=true", "cannot be True: expected a number"),
        ("snake", "run.pool_every=true", "cannot be True: expected a number"),
        ("snake", "agnet.gamma=0.9", "Did you mean 'agent'"),
    ],
)
def test_a_wrong_value_is_named_before_a_run_is_made(command, env, setting, message):
    assert message in command("train", "a2c", env, "--set", setting, code=2)
    assert not list(Path().iterdir())


def test_the_settings_of_another_pairing_say_where_they_are_from(command, small_run):
    message = command("train", "a2c", "CartPole-v1", "--config", small_run / "config.toml", code=2)
    assert "from a run of a2c on snake" in message


def test_a_subclass_changes_a_default_and_keeps_its_limits_and_its_help():
    class Base(zoo.Settings):
        rate: float = Field(0.1, gt=0)
        """How far to step."""

    class Child(Base, defaults={"rate": 0.5}):
        pass

    class Grandchild(Child):
        pass

    assert (Base().rate, Child().rate, Grandchild().rate) == (0.1, 0.5, 0.5)
    with pytest.raises(zoo.ZooError, match=r"rate \(How far to step\) cannot be 0"):
        validate(Grandchild, {"rate": 0})


def test_a_changed_default_is_read_and_checked_as_a_given_value_is():
    class Base(zoo.Settings):
        size: zoo.Count = Field(default_factory=int, le=10_000)

    class Large(Base, defaults={"size": "10k"}):
        pass

    class Huge(Base, defaults={"size": "1M"}):
        pass

    assert Large().size == 10_000
    with pytest.raises(zoo.ZooError, match="size cannot be"):
        validate(Huge, {})
    with pytest.raises(zoo.ZooError, match="Did you mean 'size'"):

        class Misspelt(Base, defaults={"sise": 1}):
            pass
