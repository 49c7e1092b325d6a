"""Checks of a buffer, on numbered rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from zoo.protocols.agent import Buffer, Rows
from zoo.testing.findings import Finding, attempts, difference, require, stored

CAPACITY = 64


def buffer_findings(cls: type[Buffer]) -> Iterator[Finding]:
    checks = {"counts": _counts, "samples": _samples, "repeats": _repeats, "resumes": _resumes}
    return attempts({name: partial(check, cls) for name, check in checks.items()})


def _rows(numbers: Any) -> Rows:
    """Return rows whose columns follow from their number, so that mixed-up columns show."""
    number = torch.as_tensor(numbers, dtype=torch.int64)
    image = (number % 251).to(torch.uint8)[:, None, None].repeat(1, 2, 3)
    return {"number": number, "value": number / 8, "image": image}


def _fill_and_sample(buffer: Buffer, start: int, stop: int) -> list[Rows]:
    """Add 24 rows at a time, which does not divide the capacity, and return samples."""
    samples = []
    for first in range(start, stop, 24):
        if len(buffer) >= 5:
            samples.append(stored(buffer.sample(5)))
        buffer.add(_rows(range(first, first + 24)))
        samples.append(stored(buffer.sample(min(8, len(buffer)))))
    return samples


def _counts(cls: type[Buffer]) -> None:
    require(isinstance(cls, type) and issubclass(cls, Buffer), "It has to subclass zoo.Buffer.")
    buffer, added = cls(CAPACITY, np.random.default_rng(0)), 0
    for count in (0, 1, 24, 24, 24, 3 * CAPACITY):
        if count:
            buffer.add(_rows(range(added + 1, added + count + 1)))
        added += count
        require(
            len(buffer) == min(added, CAPACITY),
            f"After {added} rows at a capacity of {CAPACITY}, its length is {len(buffer)}.",
        )


def _samples(cls: type[Buffer]) -> None:
    buffer, added = cls(CAPACITY, np.random.default_rng(0)), 0
    for count in (24, 24, 24, 24, 3 * CAPACITY):
        buffer.add(_rows(range(added + 1, added + count + 1)))
        added += count
        for size in (1, 8, len(buffer)):
            sample = buffer.sample(size)
            require({*_rows([0])} <= {*sample}, "A sample lacks columns that were added.")
            numbers = sample["number"]
            require(len(numbers) == size, f"sample({size}) returned {len(numbers)} rows.")
            require(
                ((numbers >= 1) & (numbers <= added)).all(),
                "A sample holds rows that were never added. Sample only from the filled part.",
            )
            for name, column in _rows(numbers).items():
                require(
                    sample[name].dtype == column.dtype,
                    f"A column of {column.dtype} came back as {sample[name].dtype}.",
                )
                require(
                    not difference(sample[name], column),
                    "A sampled row mixes columns from several rows. Use one index for all columns.",
                )


def _repeats(cls: type[Buffer]) -> None:
    a, b = (_fill_and_sample(cls(CAPACITY, np.random.default_rng(0)), 1, 120) for _ in range(2))
    require(not difference(a, b), "Two buffers with one seed sample differently. Use self.rng.")


def _resumes(cls: type[Buffer]) -> None:
    for filled in (0, 24, 96):
        buffer, other = (cls(CAPACITY, np.random.default_rng(seed)) for seed in (0, 1))
        _fill_and_sample(buffer, 1, filled)
        other.load_state_dict(stored(buffer.state_dict()))
        other.rng.bit_generator.state = buffer.rng.bit_generator.state
        require(
            not difference(_fill_and_sample(buffer, 500, 600), _fill_and_sample(other, 500, 600)),
            f"Saved after {filled} rows and loaded, it samples differently. Its state has to hold "
            "the rows, and any position or weights.",
        )
