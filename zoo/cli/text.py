"""Figures and tables for a terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

import click
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from zoo.terminal import printable

Column = Sequence[str]  # a title, and then the cells
GAP = "  "


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def figures(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in metrics.items())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are plain text. In a pipe no line is wrapped, so that grep finds whole rows.

    Columns that leave no room for whole words go below, beside the first one again.
    """
    cells = ([printable(str(cell)) for cell in row] for row in rows)
    first, *others = zip_longest(header, *cells, fillvalue="")
    console, parts = Console(), [[first]]
    if not console.is_terminal:
        console.width = 10_000
    for column in others:
        if len(parts[-1]) > 1 and _across(_words([*parts[-1], column])) > console.width:
            parts.append([first])
        parts[-1].append(column)
    for index, columns in enumerate(parts):
        click.echo("\n" * bool(index), nl=False)
        widths = _widths(columns, console.width)
        for number, row in enumerate(zip(*columns, strict=True)):
            for line in _lines(row, widths, console) if number or any(header) else ():
                click.echo(line if number else click.style(line, bold=True))


def _words(columns: Sequence[Column]) -> list[int]:
    """The width of each column's longest word."""
    return [max(map(cell_len, " ".join(column).split()), default=0) for column in columns]


def _across(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _widths(columns: Sequence[Column], room: int) -> list[int]:
    """The widest gives way first, and a word is split only once all others are wrapped."""
    widths = [min(max(map(cell_len, column)), room) for column in columns]
    for least in (_words(columns), [2] * len(columns)):
        while _across(widths) > room and (
            wide := [i for i, w in enumerate(widths) if w > least[i]]
        ):
            widths[max(wide, key=widths.__getitem__)] -= 1
    return widths


def _lines(row: Sequence[str], widths: Sequence[int], console: Console) -> Iterator[str]:
    wrapped = (Text(cell).wrap(console, width) for cell, width in zip(row, widths, strict=True))
    for pieces in zip_longest(*wrapped, fillvalue=Text()):
        yield GAP.join(map(set_cell_size, map(str, pieces), widths)).rstrip()
