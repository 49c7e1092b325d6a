"""`zoo new` and `zoo check`."""

import shlex
from typing import Any

import click

from zoo.cli import scaffold
from zoo.cli.options import import_option, reports, set_option
from zoo.cli.text import table
from zoo.terminal import echo

kinds = click.Choice(list(scaffold.TRAIN_COMMANDS), case_sensitive=False)


def _show_new(result: dict[str, Any]) -> None:
    folder = shlex.quote(result["folder"])
    echo(f"Wrote the package {result['package']} to {result['folder']}. Next:")
    echo(f"  pip install -e {folder}", f"  zoo check {result['name']}", f"  {result['train']}")


@click.command()
@click.argument("name")
@click.option("--kind", type=kinds, required=True)
@click.option("--out", metavar="DIR", help="A new or empty folder.  [default: NAME]")
@reports(_show_new)
def new(name: str, kind: str, out: str | None) -> dict[str, Any]:
    """Write a small, working plugin package."""
    return scaffold.write(name, kind, out)


def _show_check(report: dict[str, Any]) -> None:
    findings = report["findings"]
    labels = {"passed": "ok", "failed": "FAILED", "skipped": "skipped"}
    table(("", "", ""), [(labels[f["status"]], f["check"], f["message"]) for f in findings])
    failed = sum(finding["status"] == "failed" for finding in findings)
    verdict = f"fails {failed} of {len(findings)} checks" if failed else "passes"
    echo(f"The {report['kind']} '{report['name']}' {verdict}.")


@click.command()
@click.argument("name")
@click.option("--kind", type=kinds, help="Needed only if NAME is ambiguous.")
@click.option("--env", metavar="ENV", help="Try an agent on this env, not on built-in ones.")
@set_option
@import_option
@reports(_show_check, failed=lambda report: not report["passed"])
def check(**arguments: Any) -> dict[str, Any]:
    """Test that an env, an agent or a buffer follows zoo's contracts. Exit with 1 if not."""
    from zoo.testing.kit import examine

    return examine(**arguments)
