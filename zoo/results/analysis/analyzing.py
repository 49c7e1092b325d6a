"""`analyze` writes the registered analyses of a set of runs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from zoo.errors import ZooError
from zoo.plugins.registry import registry
from zoo.protocols.analysis import Analysis
from zoo.results.analysis.drawing import draw
from zoo.results.analysis.tables import table
from zoo.results.analysis.trials import MAY_DIFFER, Trial, methods, varied
from zoo.results.groups import independent, split
from zoo.results.namesakes import told_apart
from zoo.results.records import Record, find
from zoo.settings.model import Settings, validate
from zoo.settings.parsing import several
from zoo.storage.figures import save_figure
from zoo.storage.files import StrPath, fingerprint, slug, user_path, write_csv

log = logging.getLogger("zoo")


class Options(Settings):
    intervals: int | None = Field(ge=1, le=10_000)


def analyze(
    *runs: StrPath,
    out: StrPath,
    only: str | Sequence[str] = (),
    intervals: int | None = None,
    assume_same: bool = False,
) -> dict[str, Any]:
    """Write each analysis of each env to `out` as PNG, PDF and CSV, and list the files.

    Curves show running totals. With `intervals`, they show the change over each of that many bins.
    `assume_same` is as in `zoo.plot`.
    """
    intervals = validate(Options, {"intervals": intervals}).intervals
    entries = [registry().get("analysis", name) for name in several(only)]
    analyses = {entry.name: entry.load() for entry in entries or registry().entries("analysis")}
    names = list(analyses)
    repeats: dict[str, str] = {}
    records = [Record.read(folder) for folder in find(runs)]
    records = records if assume_same else told_apart(records)
    trials = list(map(Trial.of, independent(records, repeats, MAY_DIFFER)))
    for folder, reason in repeats.items():
        log.warning("%s is left out. %s", folder, reason)
    skipped = {
        str(trial.folder): lacking
        for trial in trials
        if (lacking := [name for name in names if analyses[name].needs not in trial.counters])
    }
    usable = [trial for trial in trials if skipped.get(str(trial.folder)) != names]
    if not usable:
        raise ZooError(
            f"No counters for {', '.join(names) if only else 'the analyses'} are logged in "
            f"{', '.join(skipped)}. `zoo list analyses` shows the plugin whose agents log them."
        )
    for folder, lacking in skipped.items():
        what = "these analyses" if lacking == names else ", ".join(lacking)
        log.warning("%s lacks the counters for %s, and is left out of them.", folder, what)

    files: list[Path] = []
    unit_settings = [key for each in analyses.values() for key in each.unit_settings]
    stems: set[str] = set()
    for on_env in split(usable, lambda trial: trial.env):
        env = on_env[0].env
        of_env = f"{slug(env)}-{fingerprint(env)}" if slug(env).casefold() in stems else slug(env)
        stems.add(of_env.casefold())
        if mixed := ", ".join(key for key in varied(on_env) if key in unit_settings):
            log.warning("The runs on %s differ in %s, and so in their units.", env, mixed)
        for name, analysis in analyses.items():
            stem = user_path(out) / f"{of_env}-{name}"
            files += _write(analysis, on_env, unit_settings, intervals, stem)
    return {"out": str(user_path(out)), "files": list(map(str, files)), "skipped": skipped}


def _write(
    analysis: Analysis,
    trials: Sequence[Trial],
    unit_settings: Sequence[str],
    intervals: int | None,
    stem: Path,
) -> list[Path]:
    trials = [trial for trial in trials if analysis.needs in trial.counters]
    if not trials:
        return []
    numbers = table(analysis, methods(trials, unit_settings), intervals)
    unit = analysis.unit(trials[0].settings) if callable(analysis.unit) else analysis.unit
    if set(varied(trials)) & set(analysis.unit_settings):
        unit = "units that differ"
    title, name = f"{trials[0].env}: {analysis.title}", stem.name
    if intervals and not analysis.marks:
        title, name = f"{title}, per interval", f"{name}-per-interval"
    figure = draw(analysis, numbers, title, unit)
    write_csv(numbers, csv := stem.with_name(f"{name}.csv"))
    images = (
        save_figure(figure, stem.with_name(f"{name}.{kind}"), inline=kind == "png")
        for kind in ("png", "pdf")
    )
    return [*images, csv]
