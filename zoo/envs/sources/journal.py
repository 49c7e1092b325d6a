"""Brings an env that has no snapshots back to a state, by playing the way there again.

Most envs repeat from the state of their generators and from their actions. So a journal keeps that
state from before a reset, and the actions since.
"""

import hashlib
import logging
import random
import sys
from collections import Counter, deque
from collections.abc import Iterator
from time import monotonic
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import Space

from zoo.envs.changes import Change
from zoo.envs.checks.contract import NotRepeated, converter
from zoo.envs.checks.layers import layers
from zoo.envs.games.driver import Driver
from zoo.envs.wrappers.snapshot_bytes import to_bytes
from zoo.errors import one_line
from zoo.global_rng import MT_WORDS
from zoo.plugins.checksums import GENERATORS, is_installed
from zoo.spaces import map_arrays, select
from zoo.state import State

LONGEST = 20_000  # actions
SHORTEST = 256  # actions, before which a journal goes on into the next episode, to save time
DEPTH, WIDTH = 5, 64  # of the search for an env's generators among its attributes

Holders = dict[str, tuple[dict[str, Any], str]]  # by path: an object's attributes, and a name


class Journal:
    def __init__(self, env: Any) -> None:
        self._env, self._is_game = env, isinstance(env, Driver)
        self.actions: deque[Any] = deque(maxlen=LONGEST)  # each item has every copy's, by index
        self._start: State = {}
        self._holders = _holders(env)
        self._shared: set[str] = set()  # the global generators that its resets draw from
        self._has_seen_due_reset = False
        self._changes_before = 0  # how many changes came before the reset
        self._changes_at: list[int] = []  # for each later one, the count of actions before it

    def change(self, change: Change) -> Any:
        result = change(self._env)
        self._changes_at.append(len(self.actions))
        return result

    def reset(self, seed: int | None, options: Any, is_due: bool) -> Any:
        """Other copies draw from the global generators too, so those are kept at every reset."""
        is_known = self._has_seen_due_reset and seed is None
        if is_due and is_known and not self._shared and len(self.actions) < SHORTEST:
            return self._env.reset()
        before = {k: _state(v) for k, v in _globals().items() if not is_known or k in self._shared}
        self._start = {"seed": seed, "options": options, "generators": self._states() | before}
        self.actions.clear()
        self._changes_before, self._changes_at = self._changes_before + len(self._changes_at), []
        result = self._env.reset(seed=seed, options=options)
        if not is_known:
            self._holders, self._has_seen_due_reset = _holders(self._env), seed is None
        if not is_known and seed is None:  # seeding itself may draw, to make a first generator
            after = {name: _state(each) for name, each in _globals().items()}
            self._shared |= {k for k in before if not _are_same(before[k], after[k])}
        return result

    def _generators(self) -> dict[str, Any]:
        found = {path: holder.get(name) for path, (holder, name) in self._holders.items()}
        return {path: each for path, each in found.items() if type(each) in GENERATORS}

    def _states(self) -> State:
        return {path: _state(each) for path, each in self._generators().items()}

    def save(self, index: int, observation: Any, reward: float | None) -> State | None:
        """Return None if the episode is too long. It has reached `observation`, with `reward`."""
        if len(self.actions) == LONGEST:
            return None
        actions: Any = [each[index] for each in self.actions]
        count = len(actions)
        if actions and not self._is_game:
            actions = map_arrays(lambda *each: np.array(each), *actions)
        checks: State = {"reached": self._reached(observation), "counters": self._counters()}
        checks["reward"] = reward
        changes = {"changes_before": self._changes_before, "changes_at": list(self._changes_at)}
        return self._start | checks | changes | {"actions": actions, "count": count}

    def replay(
        self, index: int, saved: State, changes: deque[Change], deadline: float
    ) -> tuple[Any, str | None]:
        """Return the observation, and any reason to doubt that the state is the same.

        It takes from `changes` those that it makes.
        """
        try:
            observation, reward = self._play(index, saved, changes, deadline)
        except NotRepeated:
            raise
        except Exception as error:
            raise NotRepeated(f"replaying an episode failed ({one_line(error)})") from error
        if self._reached(observation) != saved["reached"]:
            raise NotRepeated("an episode does not repeat from its generators and its actions")
        counters = self._counters()
        for name, before in saved["counters"].items():
            if counters.get(name) != before:
                return observation, f"{name} is now {counters.get(name)}, and was {before}"
        if saved.get("reward") not in (None, reward):
            return observation, f"the last reward is now {reward}, and was {saved['reward']}"
        return observation, None

    def _play(
        self, index: int, saved: State, changes: deque[Change], deadline: float
    ) -> tuple[Any, Any]:
        """Return the last observation and the last reward."""

        def change(count: int) -> None:
            for _ in range(count):
                self.change(changes.popleft())

        change(saved["changes_before"])
        due = Counter[int](saved["changes_at"])
        env, generators = self._env, self._generators() | _globals()
        for path, state in saved["generators"].items():
            if path in generators:
                _set_state(generators[path], state)
        check = converter(env.action_space, "a saved action")
        self._has_seen_due_reset = False
        observation, _ = self.reset(saved["seed"], saved["options"], is_due=False)
        reward = None
        change(due[0])
        for step in range(saved["count"]):
            action = select(saved["actions"], step)
            if monotonic() > deadline:
                raise NotRepeated("its episodes take too long to replay")
            if not self._is_game:
                check(action)
            self.actions.append({index: action})
            observation, reward, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                observation, _ = self.reset(None, None, is_due=True)
            change(due[step + 1])
        return observation, reward

    def _reached(self, observation: Any) -> str:
        if not self._is_game:
            observation = map_arrays(lambda part: np.asarray(part, float), observation)
        # Other copies and the agent may draw from the same spaces.
        states = {
            path: each for path, each in self._states().items() if not path.endswith(".space")
        }
        return _digest([observation, states])

    def _counters(self) -> dict[str, float]:
        """Return the numbers among the attributes of the user's own classes."""
        return {
            f"{type(layer).__name__}.{name}": float(value)
            for layer in layers(self._env)
            if not is_installed(type(layer).__module__)
            for name, value in getattr(layer, "__dict__", {}).items()
            if isinstance(value, int | float | np.integer | np.floating)
            if name != "_np_random_seed" and -1e300 < value < 1e300
        }


def _holders(env: Any) -> Holders:
    """Find the generators that the env's layers hold, themselves or through other objects."""
    found: Holders = {}
    pending = [(str(number), layer, 0) for number, layer in enumerate(layers(env))]
    seen = {id(layer) for _, layer, _ in pending}
    for path, owner, depth in pending:
        for name, value in _members(owner):
            if type(value) in GENERATORS and hasattr(owner, "__dict__"):
                found[f"{path}.{'space' if isinstance(owner, Space) else name}"] = vars(owner), name
            elif depth < DEPTH and id(value) not in seen:
                seen.add(id(value))
                pending.append((f"{path}.{name}", value, depth + 1))
    return found


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    if type(value) in (dict, list, tuple):
        if len(value) <= WIDTH:
            yield from value.items() if type(value) is dict else enumerate(value)
    elif not (callable(value) or isinstance(value, ModuleType | logging.Logger)):
        yield from getattr(value, "__dict__", {}).items()


def _globals() -> dict[str, Any]:
    found = {"python": vars(random)["_inst"], "numpy": np.random.mtrand._rand}
    torch = sys.modules.get("torch")
    return found | {"torch": torch.default_generator} if torch else found


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(state, dict):
        places = state["state"].get("pos", 0), state.get("buffer_pos", 0)
        if not all(0 <= place <= MT_WORDS for place in places):  # numpy would read out of bounds
            raise ValueError("a generator's state is damaged")
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _are_same(state: Any, other: Any) -> bool:
    """Python's generator has a tuple, which is slow to digest. The others hold arrays."""
    return bool(state == other if type(state) is tuple else _digest(state) == _digest(other))


def _digest(value: Any) -> str:
    return hashlib.sha256(to_bytes(value)).hexdigest()
