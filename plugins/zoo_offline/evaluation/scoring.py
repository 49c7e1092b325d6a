"""How well an estimator would have chosen, once the true values are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import spearmanr

TOP = 1, 3, 5


def score(estimates: Sequence[float | None], truths: Sequence[float]) -> dict[str, Any]:
    """Over the candidates that it could estimate. Regret is against the best of all."""
    pairs = [(e, t) for e, t in zip(estimates, truths, strict=True) if e is not None]
    if not pairs:
        return {"candidates": 0, "squared_error": None, "spearman": None, "regret": {}}
    guessed, true = np.array(pairs).T
    ranked = true[np.argsort(-guessed, kind="stable")]
    with np.errstate(over="ignore"):
        error = float(np.mean((guessed - true) ** 2))
    varied = np.ptp(guessed) > 0 and np.ptp(true) > 0
    return {
        "candidates": len(pairs),
        "squared_error": error if np.isfinite(error) else None,
        "spearman": float(spearmanr(guessed, true).statistic) if varied else None,
        "regret": {str(k): float(max(truths) - ranked[:k].max()) for k in TOP if k <= len(pairs)},
    }
