"""Envs whose copies get in each other's way, or only look as if they might."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

import habits

MODULE_RNG = np.random.default_rng()


class Counter(gymnasium.Env):
    """Counts to `length`, and pays its count at the end. Alone, every return is `length`."""

    observation_space, action_space = spaces.Box(-2, 2, (1,)), spaces.Discrete(2)

    def __init__(self, length=5, pause=0.0, noise=False):
        self.length, self.pause, self.has_noise = length, pause, noise
        self.world = self.make_world()

    def make_world(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.world["count"], self.steps = 0, 0
        return self.observation(), {}

    def step(self, action):
        if self.pause:
            time.sleep(self.pause)
        self.world["count"] += 1
        self.steps += 1
        is_over = self.steps == self.length
        return self.observation(), float(is_over * self.world["count"]), is_over, False, {}

    def observation(self):
        return np.float32([os.urandom(1)[0] / 255 if self.has_noise else 0])


class OneWorld(Counter):
    shared: ClassVar = {}

    def make_world(self):
        return self.shared


class ClosesForAll(Counter):
    """Closing any copy disconnects them all."""

    is_connected = False

    def make_world(self):
        ClosesForAll.is_connected = True
        return {}

    def step(self, action):
        assert self.is_connected
        return super().step(action)

    def close(self):
        ClosesForAll.is_connected = False


class SharedBonus(gymnasium.Wrapper):
    """A wrapper whose copies pay for each other's steps."""

    since_reset = 0

    def reset(self, **arguments):
        SharedBonus.since_reset = 0
        return super().reset(**arguments)

    def step(self, action):
        SharedBonus.since_reset += 1
        observation, _, *rest = super().step(action)
        return observation, float(self.since_reset), *rest


def cartpole_with_shared_bonus():
    return SharedBonus(gymnasium.make("CartPole-v1"))


class WorldInFile:
    def __getitem__(self, key):
        return Path(key).stat().st_size

    def __setitem__(self, key, value):
        Path(key).write_bytes(bytes(value))


class OneFile(Counter):
    def make_world(self):
        return WorldInFile()


class UnseededGenerators(Counter):
    on_class = random.Random()

    def make_world(self):
        self.own = random.Random()
        return {}

    def observation(self):
        return np.float32([MODULE_RNG.random() + self.on_class.random() - self.own.random()])


class NextDay(Counter):
    """Each episode goes on where the last one stopped, whatever the seed."""

    day = 0

    def observation(self):
        self.day += 1
        return np.float32([np.sin(self.day)])


class Vouched(Counter):
    metadata: ClassVar = {"independent_copies": True}


class Licensed(Counter):
    """Only `seats` copies can be open, in all processes. Each opening is logged."""

    def __init__(self, seats=1, **arguments):
        super().__init__(**arguments)
        for number in range(seats):
            self.seat = Path(f"seat-{number}")
            try:
                self.seat.touch(exist_ok=False)
            except FileExistsError:
                continue
            with Path("openings").open("a") as log:
                log.write("+")
            return
        Path("refused").touch()
        raise RuntimeError("no free seat")

    def observation(self):
        return np.float32([self.np_random.random()])

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + float(observation[0]) / 1000, *rest

    def close(self):
        self.seat.unlink()


class Saved(Counter):
    def observation(self):
        self.shown = np.float32([self.np_random.random()])
        return self.shown

    def snapshot(self):
        return self.world["count"], self.steps, self.shown, self.np_random.bit_generator.state

    def restore(self, snapshot):
        self.world["count"], self.steps, self.shown, self.np_random.bit_generator.state = snapshot
        return self.shown


class WithSimulator(Counter):
    """Each step asks a program of its own, which a signal to the process group ends."""

    def make_world(self):
        echo = "import sys\nfor line in sys.stdin: print(flush=True)"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.simulator = subprocess.Popen([sys.executable, "-c", echo], **pipes)
        return {}

    def step(self, action):
        self.ask()
        return super().step(action)

    def ask(self):
        self.simulator.stdin.write(b"\n")
        if not self.simulator.stdout.readline():
            raise ConnectionError("the simulator is gone")

    def close(self):
        self.ask()
        self.simulator.terminate()
        self.simulator.wait()


class Cue(gymnasium.Env):
    """Pays for naming a cue that the class holds, from step `paid_from` to the episode's end."""

    observation_space = action_space = spaces.Discrete(2)
    task: ClassVar = {}

    def __init__(self, length=1, paid_from=1):
        self.length, self.paid_from = length, paid_from

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.shown = 0, int(self.np_random.integers(2))
        self.task["cue"] = self.shown
        return self.shown, {}

    def step(self, action):
        self.steps += 1
        is_paid = self.steps >= self.paid_from and action == self.task["cue"]
        return self.shown, float(is_paid), self.steps == self.length, False, {}


class CueInFile(Cue):
    class Task:
        def __getitem__(self, key):
            return WorldInFile()[key]

        def __setitem__(self, key, value):
            WorldInFile()[key] = value

    task = Task()


LAST_SEEN, LAST_EPISODE = [0], []


def cartpole_that_shows_changes():
    def change(observation):
        LAST_SEEN[0], before = observation, LAST_SEEN[0]
        return observation - before

    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformObservation(env, change, env.observation_space)


class KeepsBooks(Counter):
    """Its class has a counter, logs, a cache, a list of all copies, and the space it samples."""

    resets = 0
    seen: ClassVar = []
    squares: ClassVar = {}
    everyone: ClassVar = []

    def make_world(self):
        self.everyone.append(self)
        return {}

    def observation(self):
        KeepsBooks.resets += self.steps == 0
        self.seen.append(self.steps)
        if not self.steps:
            LAST_EPISODE.clear()
        LAST_EPISODE.append(self.steps)
        KeepsBooks.last_step = self.steps
        square = self.squares.setdefault(self.steps, self.steps**2)
        return np.float32([square / 25 - self.action_space.sample()])


class Sensor:
    def __init__(self):
        self.noise = random.Random()


class WithSensor(Counter):
    def make_world(self):
        self.sensor = Sensor()
        return {}

    def observation(self):
        return np.float32([self.sensor.noise.random() - habits.unseeded_noise()])


class NextRow(Counter):
    """A copy's first episode pays 0, its second 1, and so on."""

    row = -1

    def step(self, action):
        self.row += 1
        return self.observation(), float(self.row), True, False, {}
