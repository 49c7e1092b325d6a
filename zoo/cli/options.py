"""Options that several commands share, and the decorator that prints their results."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cached_property, reduce, wraps
from typing import Any

import click

from zoo.errors import ZooError
from zoo.plugins.registry import registry
from zoo.settings.parsing import parse_value

DEBUG = "zoo.debug"
Function = Callable[..., Any]


def _store_debug(ctx: click.Context, option: click.Parameter, wanted: bool) -> None:
    ctx.meta[DEBUG] = wanted or ctx.meta.get(DEBUG)


def pairs(parse: Callable[[str], Any]) -> Function:
    """Return the callback for a repeatable KEY=VALUE option."""

    def read(ctx: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, Any]:
        if wrong := [pair for pair in texts if "=" not in pair]:
            raise ZooError(
                f"{option.opts[0]} takes {option.metavar} with no spaces, such as env.size=8, not "
                f"'{wrong[0]}'."
            )
        return {key: parse(text) for key, _, text in (pair.partition("=") for pair in texts)}

    return read


def together(*options: Function) -> Function:
    """Combine several options into one decorator, in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


debug_option = click.option(
    "--debug", is_flag=True, is_eager=True, expose_value=False, callback=_store_debug,
    help="Show the traceback of an error.",
)  # fmt: skip
set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", callback=pairs(parse_value),
    help="Change a setting, such as env.size=8. `zoo info NAME` lists them. May be repeated.",
)  # fmt: skip
import_option = click.option(
    "--import", "imports", multiple=True, metavar="MODULE",
    help="Import a module, and let files name agents and envs from it. May be repeated.",
)  # fmt: skip
publish_option = click.option(
    "--publish", multiple=True, metavar="NAME",
    help="Let others see the text in a setting such as env.map, or the path of weights or data. "
    "May be repeated.",
)  # fmt: skip
preset_option = click.option("--preset", metavar="NAME", help="One of `zoo list presets`, or none.")
data_option = click.option("--data", metavar="DATASET", multiple=True, help="Data to learn from.")
assume_same_option = click.option(
    "--assume-same", is_flag=True, help="Take envs, agents and weights of one name as the same."
)
compare_option = click.option(
    "--compare", multiple=True, metavar="env.KEY",
    help="Treat runs that differ in this env setting as methods on one task. May be repeated.",
)  # fmt: skip


def import_flags(imports: Sequence[str]) -> str:
    return "".join(f" --import {shlex.quote(name)}" for name in imports)


class WithImporterOptions(click.Command):
    """A command that takes weights, and adds the options that importers register."""

    @cached_property
    def _importer_options(self) -> list[click.Parameter]:
        options = dict(entry.option for entry in registry().entries("importer") if entry.option)
        return [
            click.Option([f"--{name.replace('_', '-')}"], metavar="FILE", help=text)
            for name, text in options.items()
        ]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        *declared, help_option = super().get_params(ctx)
        return [*declared, *self._importer_options, help_option]


def reports(
    show: Callable[[Any], None], failed: Callable[[Any], bool] = lambda result: False
) -> Callable[[Function], Function]:
    """Add --json and --debug to a command that returns a JSON value, which `show` prints as text.

    The result of a run that a signal stopped is printed too. If `failed(result)`, exit with 1.
    """

    def decorate(command: Function) -> Function:
        @wraps(command)
        def reporting(as_json: bool, **arguments: Any) -> None:
            report = _print_json if as_json else show
            try:
                with _stdout_to_stderr():
                    result = command(**arguments)
            except KeyboardInterrupt as stop:
                if hasattr(stop, "result"):
                    report(stop.result)
                raise
            report(result)
            if failed(result):
                raise click.exceptions.Exit(1)

        json_option = click.option(
            "--json", "as_json", is_flag=True, help="Print one JSON value, and all else on stderr."
        )
        return json_option(debug_option(reporting))

    return decorate


def _print_json(value: Any) -> None:
    click.echo(json.dumps(value))


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect stdout to stderr, for Python code, compiled code and worker processes alike."""
    saved = os.dup(1)
    with suppress(OSError):
        os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
