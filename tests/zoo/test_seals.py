"""Snapshots that an env cannot check are loaded only from the user's own runs, or with trust."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import pytest
from safetensors import safe_open

import toys
import zoo
from zoo.storage import archive, seals

ENV = "toys:Emulated"
SETTINGS = {"env.length": 3, "run.envs": 2, "run.evaluations": 0}
RESUME = "resume", "run", f"--env={ENV}"


@pytest.fixture
def key_file(monkeypatch, tmp_path):
    monkeypatch.delenv("ZOO_SEAL_KEY")
    monkeypatch.setattr(click, "get_app_dir", lambda name: str(tmp_path / "home" / name))
    return tmp_path / "home" / "zoo" / "seal-key"


def train(out="run", **settings):
    zoo.train("a2c", ENV, steps=64, out=out, settings=SETTINGS | settings, progress=False)
    toys.Emulated.restored.clear()


def files(run):
    return {path: path.read_bytes() for path in Path(run).glob("[!.]*")}


def test_a_users_own_run_resumes_wherever_it_is_moved(command, key_file):
    train("first")
    shutil.move("first", "run")
    assert command(*RESUME, "--steps=128", "--json")["steps"] == 128
    key = key_file.read_bytes().strip()
    assert len(key) == 64
    assert not any(key in content for content in files("run").values())
    assert os.name != "posix" or key_file.stat().st_mode & 0o077 == 0


@pytest.mark.slow
@pytest.mark.parametrize("workers", [False, True])
def test_another_users_run_is_refused_before_the_env_sees_a_snapshot(command, monkeypatch, workers):
    train(**{"run.workers": workers})
    monkeypatch.setenv("ZOO_SEAL_KEY", "someone else")
    before = files("run")
    assert "--trust-snapshots" in command(*RESUME, "--steps=128", code=2)
    assert (toys.Emulated.restored, files("run")) == ([], before)


def test_trust_is_given_once_and_weights_need_none(command, monkeypatch):
    train()
    monkeypatch.setenv("ZOO_SEAL_KEY", "someone else")
    assert zoo.evaluate(ENV, "run", episodes=1)["episodes"] == 1
    command(*RESUME, "--trust-snapshots")
    assert command(*RESUME, "--steps=128", "--json")["steps"] == 128


@pytest.mark.parametrize("keeps_seal", [False, True])
def test_an_edited_checkpoint_loses_its_seal(command, monkeypatch, keeps_seal):
    train()
    path = Path("run/checkpoint.safetensors")
    with safe_open(path, "numpy") as file:
        old = json.loads(file.metadata()["zoo"])["seal"]
    tree = archive.read(path, "checkpoint")
    tree["env"]["envs"][0]["now"] = 2**40
    with monkeypatch.context() as patch:
        patch.setattr(archive, "seal", lambda checksum: old)
        archive.write(path, "checkpoint", tree, sealed=keeps_seal)
    assert "--trust-snapshots" in command(*RESUME, code=2)


def test_other_runs_make_no_key(train_small, key_file):
    zoo.resume(train_small("run", 128)["run"], steps=256)
    assert not key_file.parent.exists()


def test_runs_that_start_together_share_one_key(key_file):
    with ThreadPoolExecutor(8) as pool:
        keys = set(pool.map(lambda _: seals.key(), range(8)))
    assert keys == {key_file.read_text().strip()}


def test_a_key_that_was_copied_on_windows_is_the_same_key(command, key_file):
    train()
    key_file.write_bytes(b"\xef\xbb\xbf" + key_file.read_bytes().strip() + b"\r\n")
    assert command(*RESUME, "--json")["steps"] == 64


def test_the_text_of_the_key_file_serves_as_the_variable(command, key_file, monkeypatch):
    train()
    monkeypatch.setenv("ZOO_SEAL_KEY", key_file.read_text())
    key_file.unlink()
    assert command(*RESUME, "--json")["steps"] == 64


def test_an_empty_key_file_is_filled(key_file):
    key_file.parent.mkdir(parents=True)
    key_file.touch()
    assert seals.key() == key_file.read_text().strip() != ""


def test_with_no_place_for_a_key_it_says_so_and_still_trains(command, key_file, caplog):
    key_file.parents[1].touch()
    train()
    assert caplog.text.count(f"No key can be kept in {key_file}") == 1
    seals._temporary_key.cache_clear()  # as in the next process
    assert "--trust-snapshots" in command(*RESUME, code=2)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG is for Linux")
def test_an_empty_config_variable_does_not_put_the_key_among_the_runs(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", "")
    assert seals.key_file() == Path.home() / ".config/zoo/seal-key"


def test_resealing_what_has_no_seal_changes_nothing_and_makes_no_key(key_file):
    archive.write(Path("plain"), "checkpoint", {"steps": 1})
    for content in (Path("plain").read_bytes(), b"", b"\xff" * 99):
        assert seals.resealed(content, new_key="a node's") == content
    assert not key_file.parent.exists()
