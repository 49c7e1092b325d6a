"""`zoo list`, `zoo info`, `zoo plot` and `zoo analyze`."""

from collections.abc import Mapping
from typing import Any

import click

import zoo
from zoo.cli.options import assume_same_option, compare_option, import_option, reports
from zoo.cli.text import table
from zoo.plugins.listing import KINDS, listing
from zoo.settings.parsing import typed
from zoo.terminal import counted, echo, number

OVERVIEW = ("agents", "envs", "buffers", "weights")
MAX_FAMILY_ROWS = 8
COLUMNS = {
    "weights": ("name", "env", "score", "steps", "summary"),
    "presets": ("name", "agent", "env", "summary"),
    "plugins": ("name", "package", "version", "status", "summary"),
}


def _collapse_families(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Replace a large family such as atari/* by one row, to keep the overview short."""
    families: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        families.setdefault(row["name"].partition("/")[0], []).append(row)
    for name, members in families.items():
        if len(members) > MAX_FAMILY_ROWS:
            summary = f"{len(members)} of them: see `zoo list {members[0]['kind']}`"
            members[:] = [members[0] | {"name": f"{name}/*", "summary": summary}]
    return [row for members in families.values() for row in members]


def _cell(row: dict[str, Any], key: str) -> str:
    if isinstance(value := row.get(key), int | float):
        return number(value)
    return value or ("any" if key == "env" else "")


def _show_list(found: list[dict[str, Any]]) -> None:
    for index, kind in enumerate(dict.fromkeys(row["kind"] for row in found)):
        columns = COLUMNS.get(kind, ("name", "plugin", "summary"))
        rows = [row for row in found if row["kind"] == kind]
        if len(rows) < len(found):
            rows = _collapse_families(rows)
        if index:
            click.echo()
        table((kind, *columns[1:]), [[_cell(row, key) for key in columns] for row in rows])
    for row in found:
        for problem in row.get("problems", ()):
            echo(f"{row['name']} ({row['package']}) {problem}")
    if not found:
        click.echo("There are none.")


@click.command("list", help=f"List what is installed. KIND is one of: {', '.join(KINDS)}.")
@click.argument("kind", required=False)
@reports(_show_list)
def list_(kind: str | None) -> list[dict[str, Any]]:
    return [row for one in ([kind] if kind else OVERVIEW) for row in listing(one)]


def _show_info(description: dict[str, Any]) -> None:
    facts = {key: value for key, value in description.items() if value not in (None, "", [], {})}
    settings = facts.pop("settings", {})
    table(("", ""), [(key.replace("_", " "), _format_value(value)) for key, value in facts.items()])
    if settings:
        click.echo()
    if isinstance(settings, list):
        rows = [(row["name"], typed(row["default"]), row["help"]) for row in settings]
        table(("setting", "default", "meaning"), rows)
    elif settings:
        table(("setting", "value"), [(name, typed(value)) for name, value in settings.items()])


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        if "metrics" in value:
            metrics = [f"{name} {number(mean)}" for name, mean in value["metrics"].items()]
            return ", ".join([f"step {value['steps']:,}", *metrics])
        return ", ".join(f"{key} {item}" for key, item in value.items())
    return ", ".join(value) if isinstance(value, list) else typed(value)


@click.command()
@click.argument("name", metavar="NAME|RUN|FILE")
@import_option
@reports(_show_info)
def info(name: str, imports: tuple[str, ...]) -> dict[str, Any]:
    """Describe an agent, an env, a run or a weights file.

    `zoo info run` lists the run.* settings.
    """
    from zoo.cli.describing import describe

    return describe(name, imports=imports)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", help="A .png, .pdf or .svg.  [default: a new .png in runs/]")
@click.option("--x", metavar="steps|time", default="steps", help="The x axis.  [default: steps]")
@click.option("--metric", metavar="NAME", multiple=True, help="Draw only this. May be repeated.")
@compare_option
@assume_same_option
@reports(lambda result: echo(f"Drawn to {result['plot']}"))
def plot(runs: tuple[str, ...], **options: Any) -> dict[str, Any]:
    """Draw the learning curves of all runs in or under these folders.

    Runs that differ only in their seed are drawn as their mean, with its 95% interval.
    """
    return {"plot": str(zoo.plot(*runs, **options))}


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", required=True, help="Where the PNG, PDF and CSV files go.")
@click.option("--only", metavar="NAME", multiple=True, help="A name from `zoo list analyses`.")
@click.option("--intervals", metavar="N", type=int, help="Draw N intervals, not running totals.")
@assume_same_option
@reports(lambda result: echo(f"Wrote {counted(len(result['files']), 'file')} to {result['out']}"))
def analyze(runs: tuple[str, ...], **options: Any) -> dict[str, Any]:
    """Plot the analyses that plugins add, for the runs in or under these folders."""
    return zoo.analyze(*runs, **options)
