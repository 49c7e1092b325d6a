"""The global generators of Python, numpy and torch, from which many envs draw.

torch's is left out until someone imports torch, as scripted policies play without it.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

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
    before = global_states()
    try:
        if seed is not None:
            seed_globals(seed)
        yield
    finally:
        set_global_states(before)


class _SeededEntropy:
    """A context in which a generator that gets no seed is seeded from the global generators.

    Many envs call `default_rng(seed)` or `np.random.seed(seed)` in every reset, or make a generator
    when they are built. With no seed, those would ask the operating system, and never repeat.
    """

    def __init__(self) -> None:
        self._before: list[tuple[Any, Any]] = []

    def __enter__(self) -> None:
        self._before.append((_numpy_entropy.randbits, random.seed))
        _numpy_entropy.randbits, random.seed = random.getrandbits, _seed_python

    def __exit__(self, *error: object) -> None:
        _numpy_entropy.randbits, random.seed = self._before.pop()


def _seed_python(a: Any = None, version: int = 2) -> None:
    _python_seed(random.getrandbits(64) if a is None else a, version)


_numpy_entropy: Any = np.random.bit_generator
_python_seed, seeded_entropy = random.seed, _SeededEntropy()
