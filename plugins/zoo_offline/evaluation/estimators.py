"""The seven estimators of a discounted return, on many resamples of the episodes at once.

w_t is the product of the ratios pi / b up to step t, and w_-1 is 1. Products over long episodes
leave the range of floats, so weights stay logs until the largest of their step is divided out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Array = NDArray[Any]
NAMES = "DM", "TIS", "PDIS", "DR", "SNTIS", "SNPDIS", "SNDR"


@dataclass
class Steps:
    """One entry for each step, with the episodes end to end."""

    episodes: Array
    times: Array
    rewards: Array
    q: Array
    """Q(s, a) of the logged action."""
    v: Array
    """V(s) under the candidate."""
    log_ratios: Array | None
    """log(pi / b) of the logged action, or None if it is not known."""


class WeightedColumns:
    """Sums of weighted values in each column, over the episodes that a resample holds."""

    def __init__(self, log_weights: Array, episodes: Array, columns: Array, shape: tuple[int, int]):
        self.shifts = np.full(shape[1], -np.inf)
        np.maximum.at(self.shifts, columns, log_weights)
        shifted = log_weights - np.where(np.isneginf(self.shifts), 0, self.shifts)[columns]
        self._weights, self._indices, self._shape = np.exp(shifted), (episodes, columns), shape

    def table(self, values: Array | float) -> Any:
        """Return weight * value as [episode, column], with each column divided by exp(shift)."""
        return csr_array((self._weights * values, self._indices), self._shape)


class Estimators:
    def __init__(self, steps: Steps, gamma: float) -> None:
        self._first_values = steps.v[steps.times == 0]
        self.last_log_weights: Array | None = None
        if steps.log_ratios is None:
            return
        episodes, times = steps.episodes, steps.times
        count, horizon, lengths = len(self._first_values), times.max() + 1, np.bincount(episodes)
        ends, numbers = lengths.cumsum(), np.arange(count)
        logs = np.concatenate([each.cumsum() for each in np.split(steps.log_ratios, ends[:-1])])
        self.last_log_weights = last = logs[ends - 1]

        discounts = gamma**times
        # DR's w_t-1 V(s_t) belongs to the weight of the step before.
        next_values = np.append(np.where(times[1:] > 0, discounts[1:] * steps.v[1:], 0), 0)
        self._live = WeightedColumns(logs, episodes, times, (count, horizon))
        self._rewards = self._live.table(discounts * steps.rewards)
        self._corrections = self._live.table(discounts * (steps.rewards - steps.q) + next_values)
        self._ended = WeightedColumns(last, numbers, lengths, (count, horizon + 1))
        self._trajectory = WeightedColumns(last, numbers, np.zeros(count, int), (count, 1))
        self._returns = self._trajectory.table(np.bincount(episodes, discounts * steps.rewards))
        self._masses = [each.table(1.0) for each in (self._live, self._ended, self._trajectory)]

    def __call__(self, episode_weights: Array) -> dict[str, Array]:
        """Return each estimator's values, [resample], which are NaN where they would be 0 / 0.

        `episode_weights` is [resample, episode], and its rows sum to 1.
        """
        dm = episode_weights @ self._first_values
        if self.last_log_weights is None:
            return {"DM": dm}
        with np.errstate(all="ignore"):
            live, ended, trajectory = (episode_weights @ mass for mass in self._masses)
            # The log of the mean weight at each step, where an episode that ended keeps its last.
            kept = np.logaddexp.accumulate(np.log(ended) + self._ended.shifts, axis=1)[:, :-1]
            means = np.logaddexp(np.log(live) + self._live.shifts, kept)
            scales, normalized_scales = np.exp(self._live.shifts), np.exp(self._live.shifts - means)
            rewards, corrections = (
                episode_weights @ self._rewards,
                episode_weights @ self._corrections,
            )
            returns = (episode_weights @ self._returns)[:, 0]
            return {
                "DM": dm,
                "TIS": returns * np.exp(self._trajectory.shifts[0]),
                "PDIS": rewards @ scales,
                "DR": dm + corrections @ scales,
                "SNTIS": returns / trajectory[:, 0],
                "SNPDIS": (rewards * normalized_scales).sum(1),
                "SNDR": dm + (corrections * normalized_scales).sum(1),
            }

    def effective_episodes(self) -> float | None:
        """Return the effective sample size (sum w)^2 / sum w^2 over whole episodes (Kong, 1992)."""
        if (last := self.last_log_weights) is None:
            return None
        if np.isneginf(last).all():
            return 0.0
        weights = np.exp(last - last.max())
        return float(weights.sum() ** 2 / (weights**2).sum())


def with_intervals(
    estimators: Estimators, episodes: int, resamples: int, rng: np.random.Generator
) -> dict[str, tuple[float, list[float] | None]]:
    """Return each estimate, and its 95% bootstrap interval over the finite resampled values."""
    uniform, chunk_size = np.full(episodes, 1 / episodes), 50
    draws = [
        estimators(rng.multinomial(episodes, uniform, chunk_size) / episodes)
        for _ in range(resamples // chunk_size if episodes > 1 else 0)
    ]
    result = {}
    for name, value in estimators(uniform[None]).items():
        resampled = np.ravel([draw[name] for draw in draws])
        resampled = resampled[np.isfinite(resampled)]
        result[name] = (
            float(value[0]),
            np.percentile(resampled, [2.5, 97.5]).tolist() if len(resampled) else None,
        )
    return result
