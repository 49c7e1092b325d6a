"""Reads runs as trials with counters, and groups them into named methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from zoo.results.groups import brief, defining_settings, differing, identity, split
from zoo.results.records import STEPS, VALUE, Record

PREFIX = "count/"
MAY_DIFFER = "preset", "run.steps"  # trials of one method may differ in these
MAX_SETTINGS = 3  # in a label


@dataclass
class Trial:
    folder: Path
    agent: str
    env: str
    settings: dict[str, Any]  # by their dotted names
    counters: pd.DataFrame  # running totals, by step

    @classmethod
    def of(cls, record: Record) -> Self:
        totals = {
            name.removeprefix(PREFIX): pd.Series(points[:, VALUE], points[:, STEPS].astype(int))
            for name, points in record.series.get("update", {}).items()
            if name.startswith(PREFIX)
        }
        settings = defining_settings(record, without=MAY_DIFFER)
        return cls(record.folder, record.agent, record.env, settings, pd.DataFrame(totals))

    def at(self, steps: NDArray[np.floating | np.integer]) -> pd.DataFrame:
        """Return the counters at these steps, interpolated linearly, and NaN after the end."""
        logged = [0, *self.counters.index]
        values = {
            name: np.interp(steps, logged, [0, *totals], right=np.nan)
            for name, totals in self.counters.items()
        }
        return pd.DataFrame(values)


def varied(trials: Sequence[Trial]) -> list[str]:
    """Return the settings that all trials have, but not with the same value."""
    settings = [trial.settings for trial in trials]
    return [key for key in differing(settings) if all(key in each for each in settings)]


def methods(trials: Sequence[Trial], unit_settings: Sequence[str]) -> dict[str, list[Trial]]:
    """Group trials by agent and settings, and name each group by its distinct settings."""
    varying = varied(trials)
    first = [k for k in varying if k.startswith("env.") and k not in unit_settings]
    first += [key for key in unit_settings if key in varying][:1]
    named: dict[str, list[Trial]] = {}
    for group in split(trials, lambda trial: (trial.agent, identity(trial.settings))):
        agent, settings = group[0].agent, group[0].settings
        keys = dict.fromkeys(first + varied([t for t in trials if t.agent == agent]))
        shown = [f"{k.rpartition('.')[2]}={brief(settings[k])}" for k in keys][:MAX_SETTINGS]
        name = ", ".join([agent, *shown])
        named[f"{name} ({len(named) + 1})" if name in named else name] = group
    return named
