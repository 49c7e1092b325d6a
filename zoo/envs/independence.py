"""Tests whether copies of an env are independent, which they must be to share a process.

Copies that share a list on their class, or a global simulator, give wrong results and no error.
"""

import hashlib
import logging
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from gymnasium import Space

from zoo.envs.checks.contract import Env
from zoo.envs.checks.layers import held_functions, layers
from zoo.envs.checks.masks import legal_action
from zoo.envs.description import EnvDescription
from zoo.envs.sources.copies import too_many_copies
from zoo.envs.workers.processes import EnvProcess
from zoo.errors import ZooError, one_line
from zoo.global_rng import restorer, seed_generator, seed_globals
from zoo.plugins.checksums import GENERATORS, Snapshot, is_installed
from zoo.process_state import preserved
from zoo.spaces import leaves, random_actions

DECLARED = "independent_copies"  # in the metadata of an env whose author vouches for that
FEWEST_STEPS, MOST_STEPS = 32, 1000  # between these, the test lasts until an episode has ended
RESETS = 12  # the other copy starts a new episode before so many steps, or the two may stay in step
LOOKS = 6  # at what copies share, each after a reset with another seed
MANY = 10_000  # shared objects, from which one such look has to do
BRIEF, PATIENT = 1.0, 10.0  # seconds, for when giving up costs little and much
UNREPEATABLE = "a seeded episode does not repeat, which leaves no way to test them"

log = logging.getLogger("zoo")


class Copy:
    """A copy of an env that takes seeded random steps, and gives a hash of what each returned.

    Sharing a random generator does no harm. So each step seeds all those that can be found.
    """

    def __init__(self, build: Callable[[], Env], modules: Sequence[str], seed: int) -> None:
        self._seed, self.episodes = seed, 0
        self._generators = _generators(_namespaces(modules))
        with ExitStack() as stack:
            for generator in self._generators:
                stack.callback(restorer(generator))
            self.rewind()
            self._env = stack.enter_context(build())
            self._layers = list(layers(self._env))
            own = [each for each in self._layers if not is_installed(type(each).__module__)]
            held = Snapshot([getattr(each, "__dict__", {}) for each in own], True, self._layers)
            self.at_first = self.shared()
            for generator in (*self.at_first.generators, *held.generators):
                if type(generator) in GENERATORS:
                    stack.callback(restorer(generator))
                    self._generators.append(generator)
            self._closing = stack.pop_all()
        self._generators += _generators(getattr(each, "__dict__", {}) for each in self._layers)
        self._actions = random_actions(self._env.action_space, 2 * FEWEST_STEPS)[seed:]

    def shared(self, class_values: Container[str] | None = None) -> Snapshot:
        """Return the user's classes and functions, and the values that those read."""
        code = *map(type, self._layers), *held_functions(self._env)
        return Snapshot(code, True, self._layers, class_values)

    def rewind(self) -> None:
        self._steps, self._is_over = 0, True
        self._reseed()

    def _reseed(self) -> None:
        seed_globals(seed := self._seed * 2**20 + self._steps)
        for generator in self._generators:
            seed_generator(generator, seed)

    def step(self) -> bytes:
        env, digest, outcome = self._env, hashlib.sha256(), list[Any]()
        self._steps += 1
        self._reseed()
        try:
            if self._is_over:
                observation, _ = env.reset(seed=self._seed * 2**20 + self._steps)
            else:
                action = self._actions[self._steps % len(self._actions)]
                observation, *outcome, _ = env.step(legal_action(env, action))
        except Exception as error:  # the real run reports a fault that the env has by itself
            self._is_over, self.episodes = True, self.episodes + 1
            return type(error).__name__.encode()
        self._is_over = any(outcome[1:])
        self.episodes += self._is_over
        for _, value in leaves(env.observation_space, observation):
            digest.update(np.asarray(value).tobytes())
        digest.update(np.array(outcome, float).tobytes())
        return digest.digest()

    def restart(self) -> bytes:
        self._is_over = True
        return self.step()

    def disturb(self, turn: int) -> None:
        if turn < RESETS:
            self.restart()
        self.step()

    def close(self) -> None:
        self._closing.close()


def _namespaces(modules: Sequence[str]) -> Iterator[Any]:
    for name in filter(sys.modules.__contains__, modules):
        yield (scope := vars(sys.modules[name]))
        yield from (vars(value) for value in scope.values() if isinstance(value, type))


def _generators(namespaces: Iterator[Any]) -> list[Any]:
    """Return the generators there, and the spaces, as seeding one gives it a new generator."""
    values = {id(value): value for each in namespaces for value in each.values()}.values()
    return [value for value in values if type(value) in GENERATORS or isinstance(value, Space)]


def doubt(env: EnvDescription, patience: float | None) -> str | None:
    """Return why copies of `env` are not known to be independent, or None if they are.

    A copy has to play the same whether it is alone, or another is opened, played and closed beside
    it. As random play may never reach what depends on it, it may also keep no state of an episode
    where all copies see it. The test gives up if playing alone takes over `patience` seconds.
    """
    if env.is_well_known or env.metadata.get(DECLARED):
        return None
    new_copy = partial(Copy, env.against_random(), env.modules)
    with preserved(), ExitStack() as stack:
        copy = stack.enter_context(closing(new_copy(0)))
        if not (alone := _play_alone(env.name, copy, patience)):
            return "it is too slow to test"
        if not all(map(is_installed, env.modules)) and (name := _state_outside(copy)):
            return f"each episode rewrites {name}, which lies on a class or in a module"
        try:
            copy.rewind()
            if _plays_the_same_in_company(copy, new_copy, alone):
                return None
            stack.close()  # a used copy may carry its own state on, such as its place in a table
            copy = stack.enter_context(closing(new_copy(0)))
            if _plays_the_same_in_company(copy, new_copy, alone):
                return None
        except Exception as error:
            return f"two copies cannot be open together ({one_line(error.__cause__ or error)})"
        stack.close()
        copy = stack.enter_context(closing(new_copy(0)))
        if not all(copy.step() == expected for expected in alone):
            return UNREPEATABLE
    return "a seeded episode changes when another copy plays beside it"


def _state_outside(copy: Copy) -> str | None:
    """Name a shared value that is read, changes with the episode, and comes back with it.

    Counters, logs and caches do no harm, and they never come back.
    """
    look = partial(copy.shared, copy.at_first.names_read)
    looks = LOOKS if copy.at_first.size < MANY else 1

    def at_the_start() -> Snapshot:
        copy.rewind()
        copy.step()
        return look()

    first, others = at_the_start(), []
    for move in (copy.step, *[copy.restart] * looks):
        move()
        others.append(look())
    again = at_the_start()
    for other in others:
        if (names := first.what_comes_back(again, other)) is not None:
            return f"'{'.'.join(names)}'" if names else "a value"
    return None


def _play_alone(name: str, copy: Copy, patience: float | None) -> list[bytes]:
    trace, began, has_told = list[bytes](), perf_counter(), False
    while len(trace) < MOST_STEPS:
        seconds = perf_counter() - began
        if copy.episodes and len(trace) >= FEWEST_STEPS:
            break
        if patience and seconds > patience:
            return []
        if seconds > PATIENT and not has_told:
            log.warning("Testing whether copies of %s are independent, on one episode.", name)
            has_told = True
        trace.append(copy.step())
    return trace


def _plays_the_same_in_company(
    copy: Copy, new_copy: Callable[[int], Copy], alone: list[bytes]
) -> bool:
    if [copy.step(), copy.step()] != alone[:2]:
        return False
    with closing(new_copy(1)) as other:
        for turn, expected in enumerate(alone[2:-2]):
            other.disturb(turn)
            if copy.step() != expected:
                return False
    return [copy.step(), copy.step()] == alone[-2:]


def for_playing(env: EnvDescription, episodes: int) -> EnvDescription:
    """Return the env with one copy at a time, unless copies are known to be independent."""
    if episodes > 1 and env.max_copies != 1 and doubt(env, BRIEF):
        return replace(env, max_copies=1)
    return env


def require_apart(env: EnvDescription, processes: Sequence[EnvProcess]) -> None:
    """Refuse copies that disturb each other from separate processes, as through a file."""

    def call(process: EnvProcess, method: str, *arguments: Any) -> Any:
        process.request(method, *arguments)
        return process.reply()

    def replay(steps: int, in_company: bool) -> Iterator[bytes]:
        call(first, "rewind")
        for turn in range(steps):
            if in_company:
                call(second, "disturb", turn)
            yield call(first, "step")

    first, second = processes
    with ExitStack() as stack:
        for seed, process in enumerate(processes):
            process.hold(partial(Copy, env.against_random(), env.modules, seed))
            try:
                process.reply()
            except ZooError as error:
                if process is first:
                    raise
                raise too_many_copies(error) from error
            stack.callback(call, process, "close")
        alone, deadline = list[bytes](), perf_counter() + BRIEF
        for result in replay(FEWEST_STEPS, False):
            alone.append(result)
            if len(alone) > 2 and perf_counter() > deadline:
                break
        repeats = list(replay(len(alone), False)) == alone
        if repeats and list(replay(len(alone), True)) != alone:
            raise ZooError(
                f"Copies of {env.name} disturb each other even in separate processes, so they "
                "share something such as a file or a server. Give each its own, or train on one "
                "copy with --set run.envs=1."
            )
