"""Restates a report for its page, which is made to be passed on, without private text or paths."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.results.groups import Group, grouped
from zoo.results.records import Record
from zoo.results.summary import Row, summarise
from zoo.settings.sections import SECTIONS, dotted
from zoo.settings.withheld import withheld_in
from zoo.show.publishing import Tables, publishable
from zoo.storage.run_folder import CONFIG
from zoo.terminal import counted
from zoo.training.config import INCIDENTAL, read_config


def public_report(
    result: Mapping[str, Any],
    records: Sequence[Record],
    compare: Collection[str],
    publish: Collection[str],
) -> tuple[Row, list[Group], dict[str, Record]]:
    """Return the result and the groups for the page, and each real run by the folder it has there.

    Withheld values are numbered, so that runs form the same groups as in `result`.
    """
    masks = _Masks(publish)
    masked = [masks.record(each, Path(f"run-{n}")) for n, each in enumerate(records, 1)]
    scored = {row["run"]: row for row in result["runs"]}
    rows = {
        public.folder: scored[str(record.folder)] | {"run": str(public.folder)}
        for public, record in zip(masked, records, strict=True)
    }
    known = {key for record in masked for key in dotted(record.settings)}
    groups = grouped(masked, [key for key in compare if key in known])
    summary = summarise(groups, rows, result["metric"])
    summary["warnings"] += _warnings(groups, rows, len(result["left_out"]))
    overrides = {"about": _about(records[0]), "env": result["env_settings"]}
    summary |= {"runs": list(rows.values()), "env_settings": masks.settings(overrides)["env"]}
    real = {str(public.folder): record for public, record in zip(masked, records, strict=True)}
    return {key: result[key] for key in ("metric", "episodes")} | summary, groups, real


def _about(record: Record) -> dict[str, Any]:
    """Return [about] as it is stored. In a record, its names may have gained a folder's."""
    return {"agent": "", "env": ""} | read_config(record.folder / CONFIG)[0]


def _warnings(groups: Sequence[Group], rows: Mapping[Path, Row], left_out: int) -> list[str]:
    runs = [
        (f"{group.method} on {group.task} with seed {record.seed}", rows[record.folder])
        for group in groups
        for record in group.records
    ]
    warnings = [f"The report leaves out {counted(left_out, 'run')}."] if left_out else []
    if unfinished := "; ".join(name for name, row in runs if not row["finished"]):
        warnings.append(f"These runs stopped before their budget, and still count: {unfinished}")
    if cut := "; ".join(name for name, row in runs if row["cut"]):
        warnings.append(f"A step limit cut episodes short in the scores of: {cut}")
    return warnings


class _Masks:
    """Replaces what is not public. Equal values get equal numbers."""

    def __init__(self, publish: Collection[str]) -> None:
        self._publish = publish
        self._numbers: dict[str, dict[str, int]] = {}

    def record(self, record: Record, folder: Path) -> Record:
        stored, about = _about(record), dict(record.about)
        public = publishable({"about": stored}, publish=self._publish)["about"]
        for key in ("agent", "env", "weights"):
            name = public.get(key, "")
            if withheld_in(name, key):
                about[key] = self._mask(key, about[key])
            elif about.get(key, "") != name and not (key == "env" and record.has_factorys_name):
                about[key] = f"{name} ({self._number(key, about[key])})"
        settings = self.settings({"about": stored, **record.settings})
        return replace(record, folder=folder, about=about, settings=settings)

    def settings(self, tables: Tables) -> Tables:
        public = publishable(tables, publish=self._publish)
        result: Tables = {section: {} for section in SECTIONS}
        for section in SECTIONS:
            for key, value in tables.get(section, {}).items():
                name = f"{section}.{key}"
                if key in public[section] and not withheld_in(public[section][key], name):
                    result[section][key] = public[section][key]
                elif name not in INCIDENTAL:
                    result[section][key] = self._mask(name, value)
        return result

    def _mask(self, name: str, value: object) -> str:
        return f"<withheld {self._number(name, value)}>"

    def _number(self, name: str, value: object) -> int:
        numbers = self._numbers.setdefault(name, {})
        return numbers.setdefault(repr(value), len(numbers) + 1)
