"""Prints to a terminal. Names come from users and their files, so they stay plain text."""

import signal
import sys
from pathlib import Path

import click
from rich.console import Console

# What a scheduler sends to stop a command, and what a terminal sends as it closes.
TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def printable(text: str) -> str:
    """Escape control characters."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def echo(*lines: str, err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)


def progress_console(shown: bool) -> Console:
    """Return a console on stderr that reads no markup and no :emoji: codes."""
    return Console(stderr=True, quiet=not shown, highlight=False, markup=False, emoji=False)


def counted(count: int, noun: str) -> str:
    """Return "1 trial" or "2,000 trials"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def is_command_line() -> bool:
    """Return True in the command `zoo`, and False in a script or a notebook."""
    return Path(sys.argv[0]).stem == "zoo" or Path(sys.argv[0]).parent.name == "zoo"


def is_sweep_worker() -> bool:
    return Path(sys.argv[0]).parts[-3:] == ("zoo", "experiments", "worker.py")
