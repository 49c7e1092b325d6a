"""Checks shipped weights against what their catalog records."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

from zoo.errors import ZooError, suggest
from zoo.plugins.catalog import Shipped
from zoo.policies.evaluation import evaluate
from zoo.policies.locating import shipped_by_name
from zoo.policies.weights import Weights


def verify(names: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Check the named shipped weights, or all. Return a row for each, with its `faults`."""
    shipped = shipped_by_name()
    for name in names:
        if name.casefold() not in shipped:
            advice = suggest(name, shipped, "See `zoo list weights`.")
            raise ZooError(f"No weights ship under the name '{name}'. {advice}")
    return [_verified(shipped[name.casefold()]) for name in names or shipped]


def _verified(record: Shipped) -> dict[str, Any]:
    faults, score = [], None
    if record.sha256 and record.sha256 != hashlib.sha256(record.file.read_bytes()).hexdigest():
        faults.append("The checksum differs.")
    try:
        if record.steps not in (None, steps := Weights.read(record.file).steps):
            faults.append(f"They were trained for {steps:,} steps.")
        returns = evaluate(record.env, record.file, episodes=record.episodes)["metrics"]["return"]
        score = returns["mean"]
        # A rare fall may be among the recorded episodes and not among these.
        std = max(returns["std"] or 0, record.std)
        if not agrees(record.score, score, std, record.episodes):
            faults.append("The score differs.")
    except ZooError as error:
        faults.append(str(error))
    row = record.model_dump(include={"name", "env", "episodes"})
    return row | {"recorded": record.score, "score": score, "faults": faults}


def agrees(recorded: float, score: float, std: float, episodes: int) -> bool:
    """Return True if the scores differ by at most three standard errors, or 1%.

    Another processor rounds differently, so the same seeds give different episodes.
    """
    return abs(score - recorded) <= max(3 * std * math.sqrt(2 / episodes), abs(recorded) / 100)
