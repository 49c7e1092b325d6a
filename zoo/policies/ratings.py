"""Elo ratings from the results of a round robin, by the Bradley-Terry model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
PRIOR = 0.5  # wins added to each side of a pair, so that an unbeaten player's rating is finite
RESAMPLES = 1000
RATING = "rating"  # the metric of an evaluation in self-play


def elo(points: Array) -> Array:
    """Return the maximum-likelihood ratings, (..., players), with a mean of 0.

    `points[..., i, j]` is what player i scored against player j. A lead of 400 means ten times the
    points. Newton's method minimises the negative log-likelihood.
    """
    games, count = points + points.swapaxes(-1, -2), points.shape[-1]
    strengths = np.zeros(points.shape[:-1])
    for _ in range(100):
        expected = 1 / (1 + np.exp(strengths[..., None, :] - strengths[..., :, None]))
        gradient = (games * expected - points).sum(-1)
        weights = games * expected * (1 - expected)
        # Adding a constant to all strengths changes nothing, and the 1 pins their mean.
        hessian = np.eye(count) * weights.sum(-1)[..., None] - weights + 1
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        strengths -= step / np.abs(step).max(-1, keepdims=True).clip(1)
        if np.abs(step).max() < 1e-9:
            break
    return np.asarray(400 / np.log(10) * strengths)


def ratings(wins: Array, draws: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the ratings, (players,), and their 95% intervals, (players, 2).

    `wins[i, j]` counts the wins of i over j, and a draw is half a point for each. The intervals
    come from a Bayesian bootstrap over each pair's fractions of wins, draws and losses.
    """
    wins = wins + PRIOR * (1 - np.eye(len(wins)))
    games = wins + wins.T + draws
    won = rng.gamma(wins, size=(RESAMPLES, *wins.shape))
    drawn = np.triu(rng.gamma(draws, size=won.shape))
    points = won + (drawn + drawn.swapaxes(1, 2)) / 2
    resampled = games * points / (points + points.swapaxes(1, 2)).clip(1e-300)
    return elo(wins + draws / 2), np.percentile(elo(resampled), [2.5, 97.5], axis=0).T
