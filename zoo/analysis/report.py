"""`analyze`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from zoo.analysis.drawing import draw
from zoo.analysis.formulas import ANALYSES, RETURN
from zoo.analysis.numbers import table
from zoo.analysis.trials import ALIKE, UNITS, Trial, methods, varied
from zoo.comparison.groups import independent
from zoo.comparison.records import Record, find
from zoo.errors import ZooError, suggest
from zoo.settings.model import Settings, validate
from zoo.settings.parsing import several
from zoo.storage.figures import save_figure
from zoo.storage.files import StrPath, slug, user_path, write_csv

log = logging.getLogger("zoo")


class Options(Settings):
    intervals: int | None = Field(ge=1, le=10_000)


def analyze(
    *runs: StrPath, out: StrPath, only: str | Sequence[str] = (), intervals: int | None = None
) -> dict[str, Any]:
    """Write each analysis of each env to `out` as PNG, PDF and CSV, and list the files.

    Curves are of running totals, or with `intervals` of what each of that many stretches added.
    """
    intervals = validate(Options, {"intervals": intervals}).intervals
    names = _chosen(several(only))
    repeats: dict[str, str] = {}
    trials = list(map(Trial.of, independent(map(Record.read, find(runs)), repeats, ALIKE)))
    for folder, why in repeats.items():
        log.warning("%s is left out. %s", folder, why)
    skipped = {
        str(trial.folder): lacking
        for trial in trials
        if (lacking := [name for name in names if ANALYSES[name].needs not in trial.counters])
    }
    if all(skipped.get(str(trial.folder)) == names for trial in trials):
        raise ZooError(
            f"No counters for {', '.join(names) if only else 'the analyses'} are logged in "
            f"{', '.join(skipped)}. lider logs all of them, and sil those of the two totals."
        )
    for folder, lacking in skipped.items():
        what = "these analyses" if lacking == names else ", ".join(lacking)
        log.warning("%s lacks the counters for %s, and is left out of them.", folder, what)

    files: list[Path] = []
    counted = [trial for trial in trials if skipped.get(str(trial.folder)) != names]
    for env in dict.fromkeys(trial.env for trial in counted):
        own = [trial for trial in counted if trial.env == env]
        if mixed := [key for key in varied(own) if key in UNITS]:
            log.warning(
                "The runs on %s differ in %s, so their returns are in different units.",
                env,
                ", ".join(mixed),
            )
        for name in names:
            files += _write(name, env, own, intervals, user_path(out))
    return {"out": str(user_path(out)), "files": list(map(str, files)), "skipped": skipped}


def _chosen(only: Sequence[str]) -> list[str]:
    for name in only:
        if name.casefold() not in ANALYSES:
            raise ZooError(f"Unknown analysis '{name}'. {suggest(name, ANALYSES)}")
    return [name for name in ANALYSES if not only or name in map(str.casefold, only)]


def _write(
    name: str, env: str, trials: Sequence[Trial], intervals: int | None, out: Path
) -> list[Path]:
    analysis = ANALYSES[name]
    trials = [trial for trial in trials if analysis.needs in trial.counters]
    if not trials:
        return []
    numbers, unit = table(analysis, methods(trials), intervals), analysis.unit
    if unit == RETURN and set(varied(trials)) & set(UNITS):
        unit = "return, in units that differ"
    elif unit == RETURN and trials[0].settings.get("agent.transformed_bellman"):
        unit = "h(return)"
    apart = bool(intervals and not analysis.is_table)
    figure = draw(analysis, numbers, f"{env}: {analysis.title}{', per interval' * apart}", unit)
    stem = f"{slug(env)}-{name}{'-per-interval' * apart}"
    write_csv(numbers, csv := out / f"{stem}.csv")
    return [save_figure(figure, out / f"{stem}.png"), save_figure(figure, out / f"{stem}.pdf"), csv]
