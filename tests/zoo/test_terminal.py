"""Paths as people type them, and output in pipes and terminals."""

import os
import random
import re
import subprocess
import sys
from collections import Counter
from itertools import chain
from pathlib import Path

import pytest
from rich.cells import cell_len

from zoo.cli.text import table

QUICK = "--steps=512", "--set=run.envs=8", "--set=env.size=4", "--set=run.eval_episodes=1"
COLOUR = re.compile(r"\x1b\[[\d;]*(?:3[0-8]|9[0-7])(?:;\d+)*m")


@pytest.mark.slow
def test_a_tilde_spaces_accents_and_a_move_lead_to_the_same_run(command, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path("home").absolute()))
    Path("home").mkdir()
    Path("home/réglages 1.toml").write_bytes(b"\xef\xbb\xbf[agent]\r\ngamma = 0.5\r\n")
    typed = "--set=AGENT.learning_rate=3e-4", "--set=agent.normalize_rewards=True"
    command("train", "A2C", "Snake", *QUICK, *typed, "--config=~/réglages 1.toml", "--out=~/été 1")
    Path("home/été 1").rename("home/蛇 [2]")
    assert command("resume", "~/蛇 [2]", "--steps=1024", "--json")["steps"] == 1024
    settings = command("info", "~/蛇 [2]", "--json")["settings"]
    keys = "gamma", "learning_rate", "normalize_rewards"
    assert [settings[f"agent.{key}"] for key in keys] == [0.5, 0.0003, True]
    command("play", "snake", "--weights=~/蛇 [2]", "--record=~/à b.GIF", "--max-steps=2")
    command("plot", "~/蛇 [2]", "--out=~/à b.PNG")
    assert {"à b.GIF", "à b.PNG"} < {path.name for path in Path("home").iterdir()}
    assert not Path("~").exists()


@pytest.mark.slow
def test_a_pipe_gets_plain_lines_whatever_its_encoding(process, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    child = process("train", "a2c", "snake", *QUICK, "--out=été 蛇")
    out, err = child.communicate()
    assert child.returncode == 0, err
    assert out.startswith("Finished at 512 steps")
    assert [line.split()[0] for line in err.splitlines()] == ["Training", "512/512"]
    assert "\x1b" not in out + err


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("words", [("list", "weights"), ("train", "a2c", "snake", *QUICK)])
def test_a_narrow_terminal_under_no_color_gets_no_colour_and_no_overflow(words):
    reader, writer = os.openpty()
    variables = os.environ | {"NO_COLOR": "1", "TERM": "xterm-256color", "COLUMNS": "40"}
    streams = {"stdout": writer, "stderr": writer}
    with subprocess.Popen([sys.executable, "-m", "zoo", *words], env=variables, **streams) as child:
        os.close(writer)
        shown = b""
        try:
            while piece := os.read(reader, 4096):
                shown += piece
        except OSError:  # the terminal has closed
            os.close(reader)
    assert child.returncode == 0
    assert not COLOUR.search(shown.decode())
    lines = re.split(r"[\r\n]+", re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", shown.decode()))
    drawn = [line for line in lines if words[0] == "list" or "512/512" in line]
    assert drawn
    assert max(map(len, drawn)) <= 40


def shown(capsys, monkeypatch, width, header, rows):
    monkeypatch.setenv("FORCE_COLOR", "1")  # rich then takes it for a terminal
    monkeypatch.setenv("COLUMNS", str(width))
    table(header, rows)
    return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out).splitlines()


def test_a_long_cell_wraps_and_names_stay_plain_text(capsys, monkeypatch):
    rows = [("模型", "[red]:smile:"), ("b", "a few more words")]
    lines = shown(capsys, monkeypatch, 18, ("", ""), rows)
    assert lines == ["模型  [red]:smile:", "b     a few more", "      words"]


@pytest.mark.parametrize("width", [40, 60, 80])
def test_a_table_loses_no_character(capsys, monkeypatch, width):
    rng = random.Random(width)

    def cell():
        sizes = [rng.randint(1, 9) for _ in range(rng.randint(0, 4))]
        return " ".join("".join(rng.choices("ab1.模", k=size)) for size in sizes)

    for count in [1, 2, 3, 5, 8] * 10:
        header, *rows = [[cell() for _ in range(count)] for _ in range(4)]
        lines = shown(capsys, monkeypatch, width, header, rows)
        cells, out = " ".join(chain(header, *rows)).split(), " ".join(lines).split()
        assert all(cell_len(line) <= width for line in lines)
        assert Counter("".join(cells)) <= Counter("".join(out))


def test_without_minari_its_install_command_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    words = "collect", "snake", "--weights=random", "--episodes=1", "--out=data"
    assert "pip install '.[offline]'" in command(*words, code=2)


def test_a_name_that_looks_like_an_emoji_code_is_printed_as_it_is(command):
    Path("masked.py").write_text("from toys import Clock as Pick\n", encoding="utf-8")
    output = command("train", "a2c", "masked:Pick", "--steps=8", "--set=run.evaluations=0")
    assert "Training a2c on masked:Pick: 8 steps" in output
