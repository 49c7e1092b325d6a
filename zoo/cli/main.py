"""The `zoo` command: its subcommands, and the exit codes for errors and signals."""

import gc
import io
import logging
import os
import signal
import sys
from typing import Any

import click

from zoo.cli import authoring, browsing, experiments, exporting, playing, training
from zoo.cli.options import DEBUG, debug_option
from zoo.errors import ZooError, one_line, suggest
from zoo.plugins.registry import DISTRIBUTION, OWN_COMMANDS, registry
from zoo.terminal import echo


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        echo(record.getMessage(), err=True)


class Zoo(click.Group):
    """A group that looks up built-in commands first, and then those of plugins."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or ctx.resilient_parsing:
            return self.commands.get(cmd_name)
        if not (entry := registry().find("command", cmd_name)):
            known = [*self.commands, *(entry.name for entry in registry().entries("command"))]
            raise ZooError(f"Unknown command '{cmd_name}'. {suggest(cmd_name, known)}")
        command = entry.load()
        if not isinstance(command, click.Command):
            raise ZooError(f"'{entry.name}' from the {entry.plugin} has to be a click command.")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_commands(ctx, formatter)
        if added := [(entry.name, entry.summary) for entry in registry().entries("command")]:
            with formatter.section("Commands from plugins"):  # listed without importing them
                formatter.write_dl(added)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as stop:
            ctx.exit(128 + getattr(stop, "signal", 2))
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            if ctx.meta.get(DEBUG):
                raise
            is_user_error = isinstance(error, ZooError)
            cause = str(error) if is_user_error else f"{one_line(error)}. Add --debug to see where."
            echo(*f"Error: {cause}".split("\n"), *getattr(error, "__notes__", ()), err=True)
            ctx.exit(2 if is_user_error else 1)


@click.group(cls=Zoo, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name=DISTRIBUTION, prog_name="zoo")
@debug_option
def cli() -> None:
    """Train any agent on any environment, and watch it play.

    \b
      zoo train a2c snake
      zoo play snake --weights runs/a2c-snake-1
    """


for command in (
    training.train,
    training.resume,
    playing.play,
    playing.evaluate,
    exporting.export,
    playing.verify,
    playing.tournament,
    experiments.sweep,
    experiments.tune,
    experiments.report,
    browsing.plot,
    browsing.analyze,
    browsing.list_,
    browsing.info,
    authoring.new,
    authoring.check,
):
    cli.add_command(command)
OWN_COMMANDS.update(cli.commands)


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, so that a command closes its files as it does on Ctrl-C."""

    signal = int(signal.SIGTERM)


def _terminate(number: int, frame: object) -> None:
    raise Terminated


def main() -> None:
    gc.set_threshold(50_000)  # at its default of 700, collecting takes a fifth of the start-up
    signal.signal(signal.SIGTERM, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe may be unable to encode some names
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    logger = logging.getLogger("zoo")
    logger.handlers, logger.propagate = [StderrHandler()], False
    cli(sys.argv[1:], prog_name="zoo")
