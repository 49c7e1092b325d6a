"""`report` scores runs, compares their methods, and writes a page or a table."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field
from rich.console import Console
from rich.progress import track

from zoo.errors import ZooError, suggest
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.ratings import RATING
from zoo.results.factories import Factories, with_factories
from zoo.results.groups import Group, grouped, independent
from zoo.results.namesakes import told_apart
from zoo.results.records import Record, find
from zoo.results.scores import EPISODES, Score, require_unchanged_env, scored_env
from zoo.results.summary import Row, summarise
from zoo.settings.model import Count, Settings, validate
from zoo.settings.parsing import several
from zoo.settings.sections import env_section
from zoo.show.public_report import public_report
from zoo.show.publishing import require_known
from zoo.storage.files import StrPath, replacing, user_path, write_csv
from zoo.storage.run_folder import BEST, CONFIG

log = logging.getLogger("zoo")


class Options(Settings):
    episodes: Count = Field(ge=1)


@takes_imports
def report(
    *runs: StrPath,
    out: StrPath | Sequence[StrPath] = (),
    metric: str = "return",
    episodes: int | str = EPISODES,
    compare: str | Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    clips: bool = True,
    publish: str | Sequence[str] = (),
    assume_same: bool = False,
    env: Factories = (),
    eval_env: Factories = (),
    imports: Imports = (),
    progress: bool = True,
) -> dict[str, Any]:
    """Compare all runs in or under these folders, and return what `zoo report --json` prints.

    `out` is a page that ends in .html, a table of the runs that ends in .csv, or a list of them.
    The page withholds the text in settings, unless `publish` names them.
    `assume_same` is as in `zoo.plot`. `env` and `eval_env` are the factories that runs were given,
    each one or a list. Checksums tell which belongs to which run.
    """
    count, metric = validate(Options, {"episodes": episodes}, "--").episodes, metric.casefold()
    files, overrides = [user_path(file) for file in several(out)], env_section(settings)
    if invalid := [f for f in files if f.suffix.lower() not in (".html", ".csv") or f.is_dir()]:
        raise ZooError(f"Cannot write {invalid[0]}. Name a file that ends in .html or .csv.")
    left_out: dict[str, str] = {}
    records = with_factories(list(_readable(find(runs), left_out)), env, eval_env, assume_same)
    records = records if assume_same else told_apart(records)
    # Runs scored under the same settings are one task, and their training settings name the method.
    overridden = [
        f"env.{key}" for key in overrides if any(key in r.settings["env"] for r in records)
    ]
    groups = grouped(records, several(compare) + overridden, overrides)
    tables = ({"about": record.about, **record.settings} for record in records)
    require_known(several(publish), "--publish", {"about": {}, "env": overrides}, *tables)
    known = {name for record in records for name in record.metrics()} | {"return", "steps"}
    known.discard(RATING)  # each run has its own scale
    if metric not in known:
        raise ZooError(f"These runs have no metric '{metric}'. {suggest(metric, known)}")

    rows: dict[Path, Row] = {}
    pairs = [(group, record) for group in groups for record in independent(group.records, left_out)]
    quiet = not (progress and sys.stderr.isatty())
    console = Console(stderr=True)
    for group, record in track(pairs, "Scoring", console=console, transient=True, disable=quiet):
        try:
            rows[record.folder] = _row(group, record, metric, count, overrides, assume_same)
        except ZooError as error:
            left_out[str(record.folder)] = str(error)
    if not rows:
        folder, cause = next(iter(left_out.items()))
        raise ZooError(f"No run could be scored. {folder}: {cause}")
    groups = [replace(g, records=[r for r in g.records if r.folder in rows]) for g in groups]
    groups = [group for group in groups if group.records]

    result: dict[str, Any] = {"metric": metric, "episodes": count, "env_settings": overrides}
    result |= summarise(groups, rows, metric)
    result |= {"runs": list(rows.values()), "left_out": left_out, "files": list(map(str, files))}
    warnings: list[str] = result["warnings"]
    warnings += [f"{folder} is left out. {cause}" for folder, cause in left_out.items()]
    if unfinished := [row["run"] for row in rows.values() if not row["finished"]]:
        warnings += [
            f"These runs stopped before their budget, and still count: {', '.join(unfinished)}"
        ]
    if cut := [row["run"] for row in rows.values() if row["cut"]]:
        warnings += [f"A step limit cut episodes short in the scores of: {', '.join(cut)}"]
    for warning in warnings:
        log.warning("%s", warning)
    for file in files:
        if file.suffix.lower() == ".csv":
            write_csv(pd.json_normalize(list(rows.values())), file)
        else:
            from zoo.show.report_page import page  # slow to import

            scored = [record for group in groups for record in group.records]
            public = public_report(result, scored, several(compare) + overridden, several(publish))
            text = page(*public, overrides, clips)
            with replacing(file) as partial:
                partial.write_text(text, encoding="utf-8", errors="replace")
    return result


def _readable(folders: Sequence[Path], left_out: dict[str, str]) -> Iterator[Record]:
    for folder in folders:
        try:
            record = Record.read(folder)
            if not isinstance(record.seed, int) or not (folder / BEST).is_file():
                raise ZooError(f"It needs both its {CONFIG} and its {BEST}.")
            yield record
        except ZooError as error:
            left_out[str(folder)] = str(error)


def _row(
    group: Group, record: Record, metric: str, episodes: int, overrides: Row, assume_same: bool
) -> Row:
    steps, seconds = record.duration
    score = Score.stored(record.folder)
    if not score or overrides or score.episodes != episodes:
        if not assume_same:
            require_unchanged_env(record, overrides)
        env = scored_env(record.folder, record.settings, record.factory, record.eval_factory)
        env = env.updated(overrides).with_typed(overrides)
        score = Score.of(record.folder, env, record.seed, steps, episodes)
    if metric not in score.metrics:
        raise ZooError(f"None of its episodes has a {metric}.")
    return {
        "task": group.task,
        "method": group.method,
        "seed": record.seed,
        "run": str(record.folder),
        "finished": record.is_finished,
        "steps": steps,
        "seconds": seconds,
        "steps_per_second": steps / seconds if seconds else 0.0,
        "while_learning": record.while_learning(metric),
        "score_seed": score.seed,
        "cut": score.cut,
        "metrics": score.metrics,
    }
