"""Reaches into a run's training envs, wherever they live, and keeps what was changed there."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from zoo.envs.changes import Change, read
from zoo.envs.sources.copies import Copies
from zoo.storage import archive

SEEDS_APART = 2**16  # the most copies that a run has


class EnvChanges:
    """Each method returns a value for each copy, or one for a vector env."""

    def __init__(self, envs: VectorEnv, seed: int) -> None:
        self.envs, self._seed = envs, seed
        self.made: list[Change] = []

    def read(self, name: str) -> list[Any]:
        if isinstance(self.envs, Copies):
            return list(self.envs.apply(partial(read, name)))
        return [read(name, self.envs)]

    def make(self, name: str, arguments: tuple[Any, ...], keywords: Any) -> list[Any]:
        arrays: archive.Arrays = {}
        packed = archive.pack((arguments, keywords), arrays, name)  # or no checkpoint could
        arguments, keywords = archive.unpack(packed, {k: v.copy() for k, v in arrays.items()})
        seed = (self._seed + len(self.made) * SEEDS_APART) % 2**31
        change = Change(name, arguments, keywords, seed)
        results = self.envs.change(change) if isinstance(self.envs, Copies) else [change(self.envs)]
        self.made.append(change)
        return list(results)

    def state_dict(self) -> list[tuple[Any, ...]]:
        return list(map(tuple, self.made))

    def expect(self, saved: Sequence[Sequence[Any]]) -> bool:
        """Repeat stored changes in new envs. Return True if replays will, and `catch_up` then."""
        self.made = [Change(*each) for each in saved]
        if not isinstance(self.envs, Copies):
            for change in self.made:
                change(self.envs)
            return False
        self.envs.expect(self.made)
        if not self.envs.replays:
            self.catch_up()
        return bool(self.made and self.envs.replays)

    def catch_up(self) -> None:
        assert isinstance(self.envs, Copies)
        self.envs.catch_up()


def has_calls(saved: Sequence[Sequence[Any]]) -> bool:
    """Return True if these changes call methods, as a stranger's checkpoint must not."""
    return any(Change(*each).keywords is not None for each in saved)
