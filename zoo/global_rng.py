"""The global generators of Python, numpy and torch, from which many envs draw.

torch's is left out until someone imports torch, as scripted policies play without it.
"""

import random
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import get_ident
from typing import Any

import numpy as np
from gymnasium import Space

from zoo.process_state import preserved
from zoo.state import State

MT_WORDS = 624  # in the state of numpy's global generator


def seed_globals(seed: int) -> None:
    if seed >= 2**32:  # numpy's global generator takes only 32 bits
        seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def global_states() -> State:
    version, words, gauss = random.getstate()
    torch = sys.modules.get("torch")
    return {
        "python": (version, np.array(words), gauss),
        "numpy": np.random.get_state(),  # noqa: NPY002
        "torch": torch.get_rng_state().numpy() if torch else None,
    }


def set_global_states(states: State) -> None:
    version, words, gauss = states["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    name, key, position, *spare = states["numpy"]
    if not 0 <= position <= MT_WORDS:  # numpy would read out of bounds
        raise ValueError(f"a generator is at word {position}")
    np.random.set_state((name, key, position, *spare))  # noqa: NPY002
    if states["torch"] is not None and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.as_tensor(states["torch"]))


@contextmanager
def seeded_globals(seed: int | None = None) -> Iterator[None]:
    """Seed the global generators, if a seed is given, and put the caller's back afterwards."""
    with preserved():
        if seed is not None:
            seed_globals(seed)
        yield


def seed_generator(generator: Any, seed: int) -> None:
    """Seed a generator of Python or numpy, or a space, in place."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)


def restorer(generator: Any) -> Callable[[], None]:
    """Return a function that gives such a generator its present state back."""
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if isinstance(generator, Space):
        return partial(setattr, generator, "_np_random", generator._np_random)
    return partial(generator.__setstate__, generator.__getstate__())


class _SeededEntropy:
    """A context in which a generator that gets no seed is seeded from the global generators.

    Many envs call `default_rng(seed)` or `np.random.seed(seed)` in every reset, or make a generator
    when they are built. With no seed, those would ask the operating system, and never repeat.
    """

    def __init__(self, covers_python: bool) -> None:
        """It swaps numpy's private source of entropy, and with `covers_python` `random.seed`."""
        self._covers_python = covers_python
        self._entered: list[tuple[int, Any, Any]] = []  # a thread, and the functions that it found

    def __enter__(self) -> None:
        self._entered.append((get_ident(), _numpy_entropy.randbits, random.seed))
        _numpy_entropy.randbits = self._entropy
        if self._covers_python:
            random.seed = self._seed_python

    def __exit__(self, *error: object) -> None:
        _, _numpy_entropy.randbits, random.seed = self._entered.pop()

    def _entropy(self, bits: int) -> int:
        """Leave other threads alone, whose draws would change both their result and the env's."""
        is_inside = any(entry[0] == get_ident() for entry in self._entered)
        return random.getrandbits(bits) if is_inside else secrets.randbits(bits)

    def _seed_python(self, a: Any = None, version: int = 2) -> None:
        _python_seed(self._entropy(64) if a is None else a, version)


_numpy_entropy: Any = np.random.bit_generator
_python_seed = random.seed
seeded_start = _SeededEntropy(covers_python=True)  # for a constructor or a reset
seeded_step = _SeededEntropy(covers_python=False)
