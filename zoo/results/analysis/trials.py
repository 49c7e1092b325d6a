"""Runs as trials of a method: their counters, their names and their units."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from zoo.results.groups import brief, differing, facts, identity, split
from zoo.results.records import STEPS, VALUE, Record

PREFIX = "count/"
ALIKE = "preset", "run.steps"  # trials of one method may differ in these
MOST_SETTINGS = 3  # in a label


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
        settings = facts(record, without=ALIKE)
        return cls(record.folder, record.agent, record.env, settings, pd.DataFrame(totals))

    def at(self, steps: Any) -> pd.DataFrame:
        """The counters at these steps: in a straight line between rows, and NaN after the last."""
        known = [0, *self.counters.index]
        return pd.DataFrame(
            {
                name: np.interp(steps, known, [0, *totals], right=np.nan)
                for name, totals in self.counters.items()
            }
        )


def varied(trials: Sequence[Trial]) -> list[str]:
    """The settings that all of these have, and not all with one value."""
    settings = [trial.settings for trial in trials]
    return [key for key in differing(settings) if all(key in own for own in settings)]


def methods(trials: Sequence[Trial], unit_settings: Sequence[str]) -> dict[str, list[Trial]]:
    """Trials with one agent and equal settings, each group named by what sets it apart."""
    apart = varied(trials)
    first = [k for k in apart if k.startswith("env.") and k not in unit_settings]
    first += [key for key in unit_settings if key in apart][:1]
    named: dict[str, list[Trial]] = {}
    for group in split(trials, lambda trial: (trial.agent, identity(trial.settings))):
        agent, settings = group[0].agent, group[0].settings
        keys = dict.fromkeys(first + varied([t for t in trials if t.agent == agent]))
        shown = [f"{k.rpartition('.')[2]}={brief(settings[k])}" for k in keys][:MOST_SETTINGS]
        name = ", ".join([agent, *shown])
        named[f"{name} ({len(named) + 1})" if name in named else name] = group
    return named
