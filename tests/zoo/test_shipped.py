import hashlib
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from zoo.plugins.catalog import catalog
from zoo.policies.verifying import agrees
from zoo.policies.weights import Weights

SHIPPED = {weights.name: weights for weights in catalog().shipped(None)}


def test_shipped_weights_are_small_and_match_the_catalog():
    assert sum(weights.file.stat().st_size for weights in SHIPPED.values()) < 25e6
    for weights in SHIPPED.values():
        assert weights.sha256 == hashlib.sha256(weights.file.read_bytes()).hexdigest()
        assert weights.steps == Weights.read(weights.file).steps
        assert weights.command.startswith("zoo train ")


@pytest.mark.slow
def test_all_but_the_slow_atari_ones_reach_their_scores(command):
    needs = {"LunarLander": "Box2D", "BipedalWalker": "Box2D", "Panda": "panda_gym"}
    needs["dm_control/"] = "dm_control"
    skipped = ("atari/", *(env for env, module in needs.items() if not find_spec(module)))
    names = [name for name, weights in SHIPPED.items() if not weights.env.startswith(skipped)]
    assert [row["name"] for row in command("verify", *names, "--json")] == names


def test_the_list_shows_scores_and_steps(command):
    row = next(row for row in command("list", "weights").splitlines() if "ppo-pong" in row)
    assert row.split()[:4] == ["ppo-pong", "atari/pong", "18.4", f"{SHIPPED['ppo-pong'].steps:,}"]


def test_weights_that_were_trained_in_stages_show_the_steps_of_all(command):
    for weights in SHIPPED.values():
        assert bool(weights.earlier_steps) == ("--weights" in weights.command)
    listed = next(row for row in command("list", "weights", "--json") if row["name"] == "a2c-snake")
    total = 80_000_000 + 150_000_000 + 114_688  # the preset's, the command's and the file's
    assert listed["steps"] == command("info", "a2c-snake", "--json")["steps"] == total


@pytest.fixture
def ship(plug):
    """Ship a copy of CartPole's weights, which score 500, with these lines in the catalog."""

    def add(*lines):
        shutil.copy(SHIPPED["ppo-cartpole"].file, "copy.safetensors")
        head = "[[weights]]", 'name = "copy"', 'env = "CartPole-v1"', 'file = "copy.safetensors"'
        path = Path("catalog.toml").absolute()
        path.write_text("\n".join([*head, "episodes = 2", *lines]))
        plug(zoo_register_catalogs=lambda register: register("copy", path))

    return add


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        (["score = 400"], "The score differs."),
        (["score = 500", 'sha256 = "00"'], "The checksum differs."),
        (["score = 500", "steps = 1"], "They were trained for"),
    ],
)
def test_a_wrong_record_is_named_and_exits_1(command, ship, lines, fault):
    ship(*lines)
    assert fault in command("verify", "Copy", code=1)


def test_a_recorded_spread_widens_what_counts_as_the_same_score(command, ship):
    ship("score = 400", "std = 34")  # three errors of a difference are 102
    assert command("verify", "copy").rstrip().endswith("ok")


def test_a_damaged_file_fails_only_its_row(command, ship):
    ship("score = 500")
    Path("copy.safetensors").write_bytes(b"damaged")
    *_, damaged, intact = command("verify", "copy", "ppo-cartpole", code=1).splitlines()
    assert "copy.safetensors" in damaged
    assert intact.endswith("ok")


def test_default_weights_come_before_higher_scores(ship):
    ship("score = 1", "default = true")
    names = [weights.name for weights in catalog().shipped("CartPole-v1")]
    assert names == ["copy", "ppo-cartpole"]


@pytest.mark.parametrize(
    ("score", "std", "same"),
    [(105.9, 10, True), (106.1, 10, False), (99.1, 0, True), (98, 0, False)],
)
def test_a_score_may_be_off_by_three_errors_of_a_difference(score, std, same):
    assert agrees(100, score, std, episodes=50) == same
