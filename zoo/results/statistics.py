"""Statistics for few runs, after Agarwal et al. (2021). A stratum is one task's scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Array = NDArray[np.float64]
RESAMPLES = 2000


def interquartile_mean(strata: Sequence[Array]) -> dict[str, Any]:
    """Return the mean of n scores without the lowest and highest n // 4, and its 95% interval.

    Each resample draws as many seeds from each stratum as it has, so the tasks stay as they are.
    """
    from scipy.stats import trim_mean  # it takes a second to import, and every run draws a curve

    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(np.sort(each), (RESAMPLES, len(each))) for each in strata])
    value = float(trim_mean(np.concatenate(strata), 0.25))
    return {"iqm": value, "ci95": _interval(trim_mean(resampled, 0.25, axis=1), strata)}


def improvement(first: Sequence[Array], second: Sequence[Array]) -> dict[str, Any]:
    """Return the probability of improvement and its 95% interval.

    It is the mean over tasks of P(x > y) + P(x = y) / 2, for runs x of `first` and y of `second`.
    """
    rng, probabilities, resampled = np.random.default_rng(0), [], []

    def bootstrap_weights(n: int) -> Array:
        return rng.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n

    for x, y in zip(first, second, strict=True):
        wins = (1 + np.sign(np.sort(x)[:, None] - np.sort(y))) / 2
        probabilities.append(wins.mean())
        resampled.append((bootstrap_weights(len(x)) @ wins * bootstrap_weights(len(y))).sum(axis=1))
    interval = _interval(np.mean(resampled, axis=0).round(12), [*first, *second])
    return {"probability": float(np.mean(probabilities)), "ci95": interval}


def _interval(resampled: Array, strata: Sequence[Array]) -> list[float] | None:
    """Return the 95% percentile interval, or None if a stratum has only one seed."""
    if min(map(len, strata)) < 2:
        return None
    return [float(end) for end in np.percentile(resampled, [2.5, 97.5])]


def mean_curve(curves: Sequence[tuple[Array, Array]], points: int = 100) -> tuple[Array, ...]:
    """Return x, the mean of the runs' curves, and the half-width of Student's 95% interval.

    Each curve is averaged over equal bins of x, so that no noisy point dominates. The mean
    continues for as long as more than half of the runs do.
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
    """Return the mean of the points nearest to each of `at`, or interpolate where few are."""
    line = np.interp(at, x, y, left=np.nan, right=np.nan)
    if len(at) < 2:
        return np.interp(at, x, y)
    half = (at[1] - at[0]) / 2
    edges = np.append(at - half, at[-1] + half)
    sums, counts = np.histogram(x, edges, weights=y)[0], np.histogram(x, edges)[0]
    return np.where(counts > 1, sums / np.maximum(counts, 1), line)
