"""A checksum follows what code does and reads, and nothing else."""

import os
import subprocess
import sys
import tracemalloc
from functools import cached_property
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from zoo.envs.config import EnvConfig
from zoo.plugins.checksums import checksum
from zoo.policies.opponents import describe
from zoo.policies.provenance import env_checksums

PRELUDE = "import argparse, dataclasses, functools, numpy as np, torch\n"


def checksum_of(source, value):
    scope = {"__name__": "__main__"}
    exec(PRELUDE + source.replace("VALUE", value), scope)
    return checksum(scope["make"])


@pytest.mark.parametrize(
    "source",
    [
        "make = lambda: dict(size=VALUE)",
        "make = lambda: dict(kVALUE=0)",
        "make = lambda size=VALUE: size",
        "size = VALUE\nmake = lambda: [size for _ in 'ab']",
        "make = (lambda size: lambda: size)(VALUE)",
        "make = functools.partial(dict, size=VALUE)",
        "table = np.zeros(5000)\ntable[2500] = VALUE\nmake = lambda: table",
        "table = torch.full((3,), VALUE)\nmake = lambda: table",
        "args = argparse.Namespace(size=VALUE)\nmake = lambda: args.size",
        "config = {'size': VALUE}\nmake = lambda: dict(**config)",
        "@functools.cache\ndef size(): return VALUE\nmake = lambda: size()",
        "class Base:\n size = VALUE\nclass make(Base):\n def step(self): return super().size",
        "class make:\n @property\n def size(self): return VALUE",
        "@dataclasses.dataclass\nclass make:\n size: int = VALUE",
        "class Maker:\n def build(self): pass\nit = Maker()\nit.size = VALUE\nmake = it.build",
    ],
)
def test_any_value_that_code_reads_counts(source):
    assert checksum_of(source, "1") == checksum_of(source, "1") != checksum_of(source, "2")


@pytest.mark.parametrize(
    "source",
    [
        "def make():\n 'Version VALUE'\n return 0  # VALUE",
        "args = argparse.Namespace(size=5, seed=VALUE)\nmake = lambda: args.size",
        "config = {'size': 5, 'seed': VALUE}\nmake = lambda: config['size']",
        "rng = np.random.default_rng(VALUE)\nmake = lambda: rng.random()",
    ],
)
def test_comments_and_seeds_do_not_count(source):
    assert checksum_of(source, "1") == checksum_of(source, "2")


def test_a_handle_equals_only_itself():
    Path("data.txt").touch()
    with Path("data.txt").open() as first, Path("data.txt").open() as second:
        assert checksum([first]) == checksum([first]) != checksum([second])


SCRIPT = """
import gymnasium, numpy as np, time
from zoo.envs.config import EnvConfig
from zoo.policies.opponents import describe
from zoo.policies.provenance import env_checksums

class Maze(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def __init__(self):
        self.walls, self.tiles = np.random.default_rng().random(9), {"lava", "ice", "sand"}
        self.prices, self.started = open("prices.txt").read(), time.perf_counter_ns()
    def reset(self, *, seed=None, options=None):
        return int("ice" in {"ice", "mud", "tar"}), {}

print(env_checksums(describe(EnvConfig.of(lambda: Maze()))))
"""


@pytest.mark.slow
def test_an_env_has_the_same_checksums_in_every_process_until_its_file_changes():
    Path("script.py").write_text(SCRIPT)
    printed = []
    for number, prices in enumerate(["1", "1", "2"]):
        Path("prices.txt").write_text(prices)
        environment = os.environ | {"PYTHONHASHSEED": str(number)}
        printed.append(subprocess.check_output([sys.executable, "script.py"], env=environment))
    assert printed[0] == printed[1] != printed[2]


def test_a_patched_class_of_gymnasium_is_another_env(monkeypatch):
    before = env_checksums(describe(EnvConfig.of("Acrobot-v1")))
    monkeypatch.setattr("gymnasium.envs.classic_control.AcrobotEnv.AVAIL_TORQUE", [-9, 0, 9])
    assert env_checksums(describe(EnvConfig.of("Acrobot-v1"))) != before


def test_using_a_value_does_not_change_its_checksum():
    class Table:
        @cached_property
        def total(self):
            return 3

    space, table = gymnasium.spaces.Box(0, 1, (2,)), Table()
    before = checksum((space, table))
    assert (str(space), table.total) == ("Box(0.0, 1.0, (2,), float32)", 3)
    assert checksum((space, table)) == before


ENV = """
import gymnasium, itertools, random, sys, threading
from sys import stderr
calls, seen, lock = 0, [], threading.Lock()
rng, legacy, dice = np.random.default_rng(), np.random.RandomState(), random.Random()

class make(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    made, ids, log, stats = 0, itertools.count(), [], {"steps": 0, "wage": WAGE}
    def reset(self, *, seed=None, options=None):
        IN_RESET
        return 0, {}
    def step(self, action):
        global calls
        IN_STEP
        return 0, self.stats["wage"], True, False, {}
"""


def env_from(in_reset="pass", in_step="pass", wage=1):
    source = ENV.replace("IN_RESET", in_reset).replace("IN_STEP", in_step)
    scope = {"__name__": "__main__"}
    exec(PRELUDE + source.replace("WAGE", str(wage)), scope)
    return scope


def checksums_of(scope):
    return env_checksums(describe(EnvConfig.of(scope["make"])))


@pytest.mark.parametrize(
    "habit",
    [
        {"in_reset": "make.made += 1; self.number = make.made"},
        {"in_reset": "self.number = next(self.ids)"},
        {"in_reset": "self.a, self.b, self.c = (g.random() < .5 for g in (rng, legacy, dice))"},
        {"in_step": "calls += 1"},
        {"in_step": "seen.append(action)"},
        {"in_step": "self.log.append(action)"},
        {"in_step": "self.stats['steps'] += 1"},
        {"in_step": "with lock: print(end='', file=stderr)"},
    ],
)
def test_an_env_is_the_same_after_use_and_after_a_new_import_but_not_after_an_edit(habit):
    scope = env_from(**habit)
    before = checksums_of(scope)
    for _ in range(12):
        env = scope["make"]()
        env.reset()
        env.step(1)
        assert checksums_of(scope) == before
    assert checksums_of(env_from(**habit)) == before != checksums_of(env_from(**habit, wage=2))


def test_the_users_generator_is_put_back():
    scope = env_from("self.coin = rng.integers(2) + legacy.randint(2) + dice.random()")
    checksums_of(scope)
    other = env_from("self.coin = rng.integers(2) + legacy.randint(2) + dice.random()")
    checksums_of(other)
    assert all(scope[name].random() != other[name].random() for name in ("rng", "legacy", "dice"))


def test_a_patched_constant_of_an_installed_module_is_another_env(monkeypatch):
    before = env_checksums(describe(EnvConfig.of("FrozenLake-v1")))
    monkeypatch.setattr("gymnasium.envs.toy_text.frozen_lake.LEFT", 9)
    assert env_checksums(describe(EnvConfig.of("FrozenLake-v1"))) != before


def test_a_large_array_or_list_differs_by_one_entry_or_by_its_order():
    array = np.arange(2_000_000.0)
    edited = array.copy()
    edited[1] = 7
    assert checksum(array) == checksum(array.copy())
    assert len({checksum(each) for each in (array, edited, array[::-1])}) == 3
    assert checksum(array[:2000].tolist()) != checksum(edited[:2000].tolist())


def test_an_array_in_a_file_is_not_read_into_memory():
    mapped = np.memmap("large.bin", np.uint8, "w+", shape=200_000_000)
    tracemalloc.start()
    checksum(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


def test_a_value_that_a_function_reads_for_a_packages_env_counts():
    def pendulum():
        return PendulumEnv(g=float(Path("gravity.txt").read_text()))

    found = []
    for gravity in ("10", "10", "3"):
        Path("gravity.txt").write_text(gravity)
        found.append(env_checksums(describe(EnvConfig.of(pendulum))))
    assert found[0] == found[1] != found[2]


def test_a_set_whose_members_refer_back_to_it_has_a_checksum():
    class Member:
        def __init__(self, club, number):
            self.club, self.number = club, number

    def club(*numbers):
        members = set()
        members.update([Member(members, number) for number in numbers])
        return checksum(members)

    assert club(1, 2, 3) == club(3, 2, 1) != club(1, 2, 4)
