"""Scores over few runs, after Agarwal et al. (2021). A stratum is one task's score by seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Array = NDArray[np.float64]
RESAMPLES = 2000


def interquartile_mean(strata: Sequence[Array]) -> dict[str, Any]:
    """The mean of all n scores without the lowest and the highest n // 4.

    Each resample draws as many seeds from each stratum as it has, so the tasks stay as they are.
    """
    from scipy.stats import trim_mean  # it takes a second to import, and every run draws a curve

    rng = np.random.default_rng(0)
    drawn = np.hstack([rng.choice(np.sort(each), (RESAMPLES, len(each))) for each in strata])
    value = float(trim_mean(np.concatenate(strata), 0.25))
    return {"iqm": value, "ci95": _interval(trim_mean(drawn, 0.25, axis=1), strata)}


def improvement(first: Sequence[Array], second: Sequence[Array]) -> dict[str, Any]:
    """The mean over tasks of P(x > y) + P(x = y) / 2, for a run x of `first` and y of `second`."""
    rng, chances, drawn = np.random.default_rng(0), [], []

    def shares(n: int) -> Array:
        return rng.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n

    for x, y in zip(first, second, strict=True):
        wins = (1 + np.sign(np.sort(x)[:, None] - np.sort(y))) / 2
        chances.append(wins.mean())
        drawn.append((shares(len(x)) @ wins * shares(len(y))).sum(axis=1))
    interval = _interval(np.mean(drawn, axis=0).round(12), [*first, *second])
    return {"probability": float(np.mean(chances)), "ci95": interval}


def _interval(drawn: Array, strata: Sequence[Array]) -> list[float] | None:
    """One seed shows nothing of the spread."""
    if min(map(len, strata)) < 2:
        return None
    return [float(end) for end in np.percentile(drawn, [2.5, 97.5])]


def mean_curve(curves: Sequence[tuple[Array, Array]], points: int = 100) -> tuple[Array, ...]:
    """x, the mean of the runs' curves, and how far Student's 95% interval reaches from it.

    Each curve is averaged over equal stretches of x, so that no noisy point decides alone. The
    mean goes on for as long as more than half of the runs do.
    """
    starts, ends = (np.sort([x[i] for x, _ in curves]) for i in (0, -1))
    low, high = starts[len(curves) // 2], ends[(len(curves) - 1) // 2]
    x = np.linspace(low, high, points) if high > low else np.array([high])
    values = np.array([_averaged(*curve, x) for curve in curves])
    n = np.isfinite(values).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / n
        variance = np.nansum((values - mean) ** 2, axis=0) / (n - 1)
        return x, mean, stdtrit(n - 1, 0.975) * np.sqrt(variance / n)


def _averaged(x: Array, y: Array, at: Array) -> Array:
    """The mean of the points nearest to each of `at`, or else the line between its neighbours."""
    line = np.interp(at, x, y, left=np.nan, right=np.nan)
    if len(at) < 2:
        return np.interp(at, x, y)
    half = (at[1] - at[0]) / 2
    edges = np.append(at - half, at[-1] + half)
    sums, counts = np.histogram(x, edges, weights=y)[0], np.histogram(x, edges)[0]
    return np.where(counts > 1, sums / np.maximum(counts, 1), line)
