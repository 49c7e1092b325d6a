"""Computes an analysis's ratios in each trial, and their mean and standard deviation."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from zoo.protocols.analysis import Analysis
from zoo.results.analysis.trials import Trial


def ratios(analysis: Analysis, counters: pd.DataFrame) -> pd.DataFrame:
    """Return a column for each curve, with NaN where the denominator is 0."""
    curves = {}
    for name, pair in analysis.curves.items():
        numerator, denominator = (counters[list(keys)].sum(axis=1, skipna=False) for keys in pair)
        curves[name] = analysis.scale * numerator / denominator.where(denominator != 0)
    return pd.DataFrame(curves)


def table(
    analysis: Analysis, methods: Mapping[str, Sequence[Trial]], intervals: int | None
) -> pd.DataFrame:
    """Return a table of method, curve, steps or share_of_run, mean, std and trials."""
    x, parts = "share_of_run" if analysis.marks else "steps", []
    longest = max(trial.counters.index[-1] for trials in methods.values() for trial in trials)
    for method, trials in methods.items():
        steps = np.unique(np.concatenate([trial.counters.index for trial in trials]))
        if intervals:
            steps = np.unique(np.linspace(0, longest, intervals + 1).round().astype(int))
        for trial in trials:
            if analysis.marks:
                marks = list(analysis.marks)
                counters = trial.at(np.multiply(marks, trial.counters.index[-1])).set_axis(marks)
            else:
                counters = trial.at(steps).set_axis(steps)
                counters = counters.diff().iloc[1:] if intervals else counters
            values = ratios(analysis, counters).rename_axis(x).reset_index()
            parts.append(values.melt(x, var_name="curve").assign(method=method))
    grouped = pd.concat(parts).groupby(["method", "curve", x], sort=False)["value"]
    return grouped.agg(mean="mean", std="std", trials="count").reset_index()
