from pathlib import Path

import gymnasium
import numpy as np
import pytest

import zoo
from zoo_keydoor import maps

TO_KEY = "d" + "r" * 9 + "dd"
TO_TREASURE = "u" * 10 + "llll"
HALL = "#######\n#SKD.T#\n#######\n"


def walk(moves, **settings):
    """Return the nonzero rewards, and the last step."""
    env = zoo.make("keydoor", **settings)
    env.reset(seed=0)
    steps = [env.step("urdl".index(move)) for move in moves]
    assert not any(step[2] or step[3] for step in steps[:-1])
    return [step[1] for step in steps if step[1]], steps[-1]


def test_the_best_route_pays_7_in_26_steps():
    rewards, (observation, _, terminated, truncated, info) = walk(route := TO_KEY + TO_TREASURE)
    assert (rewards, len(route)) == ([1, 2, 4], 26)
    assert (observation.tolist(), terminated, truncated) == ([1, 7, 1, 1, 1], True, False)
    assert info == {"win": True}


def test_with_apples_it_pays_9_in_42_steps():
    route = "uuuuuurrddlldddd" + TO_KEY + TO_TREASURE
    assert (walk(route, apples=True)[0], len(route)) == ([1, 1, 1, 2, 4], 42)
    assert walk(route)[0] == [1, 2, 4]


def test_the_door_blocks_until_the_key_is_held_and_items_pay_once():
    rewards, (observation, *_) = walk("d" + "r" * 9 + "uuuu")
    assert (rewards, observation[:2].tolist()) == ([], [7, 11])
    assert walk(TO_KEY + "udud" + "uuuuudu")[0] == [1, 2]


def test_a_door_uses_up_its_key():
    rewards, (observation, *_) = walk("rrrr", map="K..SKDDT\n")
    assert (rewards, observation[1]) == ([1, 2], 5)


def test_step_50_terminates():
    _, (_, _, terminated, truncated, info) = walk("l" * 50)
    assert (terminated, truncated, info) == (True, False, {"win": False})


@pytest.mark.parametrize(("name", "steps"), [("classic", 26), ("vault", 32), ("halls", 44)])
def test_the_search_finds_the_shortest_route(name, steps):
    assert maps.parse(maps.BUILT_IN[name][1], False)[1] == steps


@pytest.mark.parametrize("name", maps.BUILT_IN)
def test_random_walks_keep_to_the_rules(name):
    env = zoo.make_vec("keydoor", 64, map=name, apples=True, horizon=400)
    cells, rng = env.grids.map.cells, np.random.default_rng(0)
    before, paid = env.reset(seed=0)[0], np.zeros(64)
    worth = np.array([0, 0, 1, 1, 2, 4])[cells[cells > 1]]
    for _ in range(399):
        after, rewards, ended, _, _ = env.step(rng.integers(4, size=64))
        paid = (paid + rewards) * ~ended
        assert (cells[after[:, 0], after[:, 1]] != 1).all()
        assert (abs(after - before)[~ended, :2].sum(1) <= 1).all()
        assert (after[:, 2:] @ worth == paid).all()
        before = after
    assert paid.any()


def test_it_passes_zoo_check_and_is_known_to_gymnasium(command):
    assert command("check", "keydoor", "--set=env.map=vault", "--json")["passed"]
    assert gymnasium.make("zoo/KeyDoor-v0").reset()[0].tolist() == [8, 2, 0, 0, 0]


@pytest.mark.parametrize(
    "saved",
    [
        HALL.encode(),
        HALL.strip().encode(),
        HALL.replace("\n", "\r\n").encode("utf-8-sig"),
        ("\n" + HALL.replace("\n", " \t\n  ") + "\n").encode(),
    ],
    ids=["clean", "no last newline", "windows", "indented"],
)
def test_a_map_is_read_from_a_file_as_people_save_it(saved):
    Path("my map.txt").write_bytes(saved)
    assert walk("rrrr", map="my map.txt")[0] == [1, 2, 4]


@pytest.mark.slow
def test_a_run_keeps_the_text_of_its_map(command):
    Path("hall.txt").write_text(HALL)
    command("train", "a2c", "keydoor", "--set=env.map=hall.txt", "--steps=4k", "--out=run")
    Path("hall.txt").unlink()
    command("resume", "run", "--steps=5k")
    assert zoo.evaluate(weights="run")["metrics"]["steps"]["mean"] == 4


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"", "one start, S, and this has 0"),
        (b"S.S.T", "this has 2"),
        (b"S..\n.T", "row 2 has 2 cells, and the first 3"),
        (b"\nS.\n\n?T", "row 4 of the map has '?'"),
        (b"S T", "has ' '"),
        (b"SDKT", "no path leads"),
        (b"S..", "no path leads"),
        (b"S" + b"." * 40 + b"T", "at most 40 cells"),
        (b"SKKKKKKKKKT", "at most 8 keys and doors"),
        (b"S" + b"." * 30 + b"\n" + b"#" * 30 + b".\nT" + b"." * 30, "62 steps away"),
        (HALL.encode("utf-16"), "not UTF-8"),
        (None, "classic, vault, halls or a file"),
    ],
)
def test_a_faulty_map_is_refused_with_its_fault(command, saved, message):
    if saved is not None:
        Path("map.txt").write_bytes(saved)
    assert message in command("train", "a2c", "keydoor", "--set=env.map=map.txt", code=2)
    assert not Path("runs").exists()


def test_with_no_key_down_the_walk_goes_on():
    env = zoo.make("keydoor")
    assert [env.action_for_keys(keys) for keys in (["a", "up"], [], ["down"])] == [3, 3, 2]


def test_a_taken_item_is_no_longer_drawn():
    env = zoo.make("keydoor", map="SAT\n", render_mode="rgb_array")
    env.reset()
    apple = (0xFB, 0x5D, 0x6E)
    assert (env.render() == apple).all(2).any()
    env.step(1)
    env.step(3)
    assert not (env.render() == apple).all(2).any()
