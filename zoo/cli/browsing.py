"""`zoo list`, `zoo info` and `zoo plot`."""

from collections.abc import Mapping
from typing import Any

import click

import zoo
from zoo.cli.options import reports
from zoo.cli.text import figures, table, typed
from zoo.plugins.listing import KINDS, listing

OVERVIEW = ("agents", "envs", "buffers", "weights")
COLUMNS = {
    "weights": ("name", "env", "summary"),
    "presets": ("name", "agent", "env", "summary"),
    "plugins": ("name", "package", "version", "status", "summary"),
}


def _show_list(found: list[dict[str, Any]]) -> None:
    for index, kind in enumerate(dict.fromkeys(row["kind"] for row in found)):
        columns = COLUMNS.get(kind, ("name", "plugin", "summary"))
        rows = [row for row in found if row["kind"] == kind]
        click.echo("\n" * bool(index), nl=False)
        table(
            (kind, *columns[1:]),
            [[row[key] or "any" * (key == "env") for key in columns] for row in rows],
        )
    for row in found:
        for problem in row.get("problems", ()):
            click.echo(f"{row['name']} ({row['package']}) {problem}")
    if not found:
        click.echo("There are none.")


@click.command("list", help=f"List what is installed. KIND is one of: {', '.join(KINDS)}.")
@click.argument("kind", required=False)
@reports(_show_list)
def list_(kind: str | None) -> list[dict[str, Any]]:
    return [row for one in ([kind] if kind else OVERVIEW) for row in listing(one)]


def _show_info(described: dict[str, Any]) -> None:
    facts = {key: value for key, value in described.items() if value not in (None, "", [], {})}
    settings = facts.pop("settings", {})
    table(("", ""), [(key.replace("_", " "), _in_words(value)) for key, value in facts.items()])
    if settings:
        click.echo()
    if isinstance(settings, list):
        rows = [(row["name"], typed(row["default"]), row["help"]) for row in settings]
        table(("setting", "default", "meaning"), rows)
    elif settings:
        table(("setting", "value"), [(name, typed(value)) for name, value in settings.items()])


def _in_words(value: Any) -> str:
    if isinstance(value, Mapping):
        if "metrics" in value:
            return f"{figures(value['metrics'])}, at step {value['steps']:,}"
        return ", ".join(f"{key} {item}" for key, item in value.items())
    return ", ".join(value) if isinstance(value, list) else typed(value)


@click.command()
@click.argument("name", metavar="NAME|RUN|FILE")
@reports(_show_info)
def info(name: str) -> dict[str, Any]:
    """Describe an agent, an env, a run or a weights file.

    `zoo info run` lists the run.* settings.
    """
    from zoo.cli.describing import describe

    return describe(name)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", required=True, help="A .png, .pdf or .svg file.")
@reports(lambda result: click.echo(f"Drawn to {result['plot']}"))
def plot(runs: tuple[str, ...], out: str) -> dict[str, Any]:
    """Draw the learning curves of one or more runs."""
    return {"plot": str(zoo.plot(*runs, out=out))}
