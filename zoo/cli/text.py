"""Prints tables to a terminal or a pipe."""

from collections.abc import Iterable, Sequence

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from zoo.terminal import printable

PIPE_WIDTH = 10_000  # in a pipe no line is wrapped, so that grep finds whole rows


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose cells are plain text. Long cells wrap, and nothing is cut off."""
    layout = Table(box=None, pad_edge=False, show_header=any(header))
    for title in header:
        layout.add_column(Text(printable(title)), overflow="fold")
    for row in rows:
        layout.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    with console.capture() as captured:
        console.print(layout)
    for line in captured.get().splitlines():
        click.echo(line.rstrip())
