import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy


@pytest.mark.slow
@pytest.mark.parametrize("words", ["--help", "list", "list plugins", "list presets", "train -h"])
def test_help_and_lists_import_neither_torch_nor_numba(words):
    python = [sys.executable, "-X", "importtime", "-m", "zoo"]
    result = subprocess.run([*python, *words.split()], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not {"torch", "numba"} & imported


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train a2x snake", "Did you mean 'a2c'?"),
        ("train a2c snaek", "Did you mean 'snake'?"),
        ("train a2c CartPole", "Did you mean 'CartPole-v1'?"),
        ("train a2c snake --set agent.gama=1", "Did you mean 'agent.gamma'?"),
        ("train a2c snake --set agent.gamma=2", "agent.gamma (The discount) cannot be 2"),
        ("train a2c snake --set agent.gamma=nan", "finite number"),
        ("train a2c snake --set env.size=3", "greater than or equal to 4"),
        ("train a2c snake --set size=8", "env.size"),
        ("train a2c snake --set env.size", "KEY=VALUE"),
        ("train a2c snake --set agent.buffer=rolout", "Did you mean 'rollout'?"),
        ("train a2c snake --set agent.network=cnn", "needs images or boards"),
        ("train a2c snake --steps lots", "whole count"),
        ("train a2c snake --time soon", "a duration"),
        ("train a2c snake --seed -1", "greater than or equal to 0"),
        ("train a2c snake --device cuda:99", "Use --device cpu"),
        ("train a2c snake --preset defualt", "Did you mean 'default'?"),
        ("train a2c snake --config missing.toml", "Cannot read missing.toml"),
        ("train a2c snake --weights missing", "no weights file"),
        ("train a2c snake --weights greedy", "has no network"),
        ("resume nowhere", "does not exist"),
        ("eval snake --weights gredy", "Did you mean 'greedy'?"),
        ("eval snake --episodes 0", "greater than or equal to 1"),
        ("eval snake --set agent.gamma=1", "only applies to training"),
        ("eval snake --set env.radius=2", "observations are Box(128,), and the env's are Box(32,)"),
        ("eval FrozenLake-v1", "No weights ship for FrozenLake-v1"),
        ("verify a2c-snek", "Did you mean 'a2c-snake'?"),
        ("play snake --record game.avi", ".gif or .mp4"),
        ("play snake --fps 0", "fps"),
        ("play CartPole-v1 --human", "no keyboard controls"),
        ("play toys:Clock --weights random", "renders no images"),
        ("plot nowhere --out x.png", "does not exist"),
        ("list agnets", "Did you mean 'agents'?"),
        ("info snaek", "Did you mean 'snake'?"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_leaves_nothing(command, words, message):
    output = command(*words.split(), code=2)
    assert message in output
    assert "Traceback" not in output
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_debug_shows_the_traceback(process):
    assert "Traceback" in process("list", "agnets", "--debug").communicate()[1]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda good: b"", "damaged"),
        (lambda good: good[:-100], "damaged"),
        (lambda good: good[:-1] + bytes([good[-1] ^ 1]), "checksum"),
        (lambda good: b"<!DOCTYPE html>", "not a zoo weights file"),
        (lambda good: safetensors.numpy.save({"w": np.ones(2)}), "zoo did not write"),
        (lambda good: good.replace(b'format\\": 3', b'format\\": 9'), "Upgrade zoo"),
    ],
)
def test_damaged_or_foreign_weights_are_named(command, small_run, corrupt, message):
    Path("w.safetensors").write_bytes(corrupt((small_run / "best.safetensors").read_bytes()))
    for words in (["eval", "snake", "--weights"], ["train", "a2c", "snake", "--weights"], ["info"]):
        assert message in command(*words, "w.safetensors", code=2)
    assert not Path("runs").exists()


def test_a_dry_run_prints_the_settings_and_writes_nothing(command):
    printed = command("train", "sac", "Pendulum-v1", "--set", "agent.gamma=0.5", "--dry-run")
    assert "gamma = 0.5" in printed.splitlines()
    assert "steps = 60000" in printed.splitlines()
    assert not list(Path().iterdir())


def test_train_ends_with_a_command_that_plays_the_run(command):
    quick = ["--steps", "1k", "--set", "run.evaluations=0", "--set", "env.size=4"]
    output = command("train", "a2c", "snake", *quick, "--out", "it's a [b]run")
    words = shlex.split(output.splitlines()[-1])
    assert words == ["zoo", "play", "snake", "--weights", "it's a [b]run"]
    assert command(*words[1:], "--record", "a.gif", "--max-steps", 3, "--json")["episodes"] == 1
    assert "it's a [b]run" in command("info", words[-1])


def test_runs_get_new_folders_by_default(command):
    words = ["train", "a2c", "CartPole-v1", "--steps", 1, "--set", "run.evaluations=0", "--json"]
    folders = [command(*words)["run"] for _ in range(2)]
    assert folders == [str(Path("runs", f"a2c-CartPole-v1-{n}")) for n in (1, 2)]


@pytest.mark.slow
def test_json_is_alone_on_stdout_even_when_an_env_prints(process):
    child = process("train", "a2c", "toys:Noisy", "--set", "env.length=3", "--steps", 64, "--json")
    out, err = child.communicate()
    result = json.loads(out)
    assert result["steps_per_second"] == pytest.approx(result["steps"] / result["seconds"])
    assert "chatter" in err


def test_a_bare_or_missing_weights_flag_selects_the_shipped_weights(command):
    words = ["eval", "snake", "--episodes", 2, "--max-steps", 50, "--json"]
    named = command(*words, "--weights", "a2c-snake")
    assert command(*words) == command(*words, "--weights") == named
    assert command("eval", "snake", "--weights", *words[2:]) == named


@pytest.mark.parametrize("mode", ["deterministic", "stochastic"])
def test_eval_prints_the_action_mode(command, small_run, mode):
    assert mode in command("eval", "snake", "--weights", small_run, f"--{mode}")


@pytest.mark.parametrize(
    ("kind", "name"),
    [("agents", "a2c"), ("envs", "snake"), ("buffers", "rollout"), ("weights", "cycle")],
)
def test_lists_name_each_thing_with_its_plugin(command, kind, name):
    rows = command("list", kind, "--json")
    assert name in [row["name"] for row in rows]
    assert all(row["plugin"] and row["summary"] for row in rows)
    assert name in command("list")


def test_info_describes_names_runs_and_files(command, small_run):
    assert "The discount." in command("info", "a2c")
    assert "run.checkpoint_every" in command("info", "run")
    assert "snapshots" in command("info", "snake", "--json")["capabilities"]
    assert "two players" in command("info", "soccer", "--json")["capabilities"]  # not its network
    assert "zoo train a2c snake" in command("info", "a2c-snake")
    for path in (small_run, small_run / "last.safetensors"):
        info = command("info", path, "--json")
        assert (info["steps"], info["settings"]["env.size"]) == (2048, 6)
