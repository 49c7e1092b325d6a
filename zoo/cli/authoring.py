"""`zoo new` and `zoo check`."""

import shlex
from typing import Any

import click

from zoo.cli import scaffold
from zoo.cli.options import import_option, reports, set_option
from zoo.cli.text import table
from zoo.terminal import echo

kinds = click.Choice(list(scaffold.TRIALS), case_sensitive=False)


def _show_new(made: dict[str, Any]) -> None:
    folder = shlex.quote(made["folder"])
    echo(f"Wrote the package {made['package']} to {made['folder']}. Next:")
    echo(f"  pip install -e {folder}", f"  zoo check {made['name']}", f"  {made['train']}")


@click.command()
@click.argument("name")
@click.option("--kind", type=kinds, required=True)
@click.option("--out", metavar="DIR", help="A new or empty folder.  [default: NAME]")
@reports(_show_new)
def new(name: str, kind: str, out: str | None) -> dict[str, Any]:
    """Write a small plugin package that works as it is."""
    return scaffold.write(name, kind, out)


def _show_check(report: dict[str, Any]) -> None:
    findings = report["findings"]
    words = {"passed": "ok", "failed": "FAILED", "skipped": "skipped"}
    table(("", "", ""), [(words[f["status"]], f["check"], f["message"]) for f in findings])
    failed = sum(finding["status"] == "failed" for finding in findings)
    verdict = f"fails {failed} of {len(findings)} checks" if failed else "passes"
    echo(f"The {report['kind']} '{report['name']}' {verdict}.")


@click.command()
@click.argument("name")
@click.option("--kind", type=kinds, help="Needed only if several things have that name.")
@click.option("--env", metavar="ENV", help="Try an agent on this env, not on built-in ones.")
@set_option
@import_option
@reports(_show_check, failed=lambda report: not report["passed"])
def check(**arguments: Any) -> dict[str, Any]:
    """Test an env, an agent or a buffer against what zoo expects. A fault exits with 1."""
    from zoo.testing.kit import examine

    return examine(**arguments)
