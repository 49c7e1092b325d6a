"""Scores an estimator against the candidates' true returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import spearmanr

TOP_K = 1, 3, 5


def score(estimates: Sequence[float | None], truths: Sequence[float]) -> dict[str, Any]:
    """Return the squared error, rank correlation and regret@k of one estimator's estimates.

    They cover the candidates that have an estimate, but regret is against the best of all.
    """
    pairs = [(e, t) for e, t in zip(estimates, truths, strict=True) if e is not None]
    if not pairs:
        return {"candidates": 0, "squared_error": None, "spearman": None, "regret": {}}
    estimated, true = np.array(pairs).T
    ranked = true[np.argsort(-estimated, kind="stable")]
    with np.errstate(over="ignore"):
        error = float(np.mean((estimated - true) ** 2))
    varied = np.ptp(estimated) > 0 and np.ptp(true) > 0
    return {
        "candidates": len(pairs),
        "squared_error": error if np.isfinite(error) else None,
        "spearman": float(spearmanr(estimated, true).statistic) if varied else None,
        "regret": {str(k): float(max(truths) - ranked[:k].max()) for k in TOP_K if k <= len(pairs)},
    }
