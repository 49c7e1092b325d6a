"""Figures and tables for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def figures(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in metrics.items())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are plain text. In a pipe no line is wrapped, so that grep finds whole rows.

    Where the columns are too narrow for their words, each row becomes a block of its own.
    """
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 10_000
    across = list(zip_longest(header, *cells, fillvalue=""))
    words = [max(map(len, " ".join(column).split()), default=0) for column in across]
    whole = [max(map(len, column)) == word for column, word in zip(across, words, strict=True)]
    if sum(words) + 2 * (len(words) - 1) > console.width:
        if len(header) > 2:
            blocks = ([*zip(header, row, strict=False), ("", "")] for row in cells)
            table(("", ""), list(chain.from_iterable(blocks))[:-1])
            return
        whole = [False] * len(header)
    columns = [Column(t, overflow="fold", no_wrap=w) for t, w in zip(header, whole, strict=True)]
    grid = Table(*columns, box=None, pad_edge=False, show_header=any(header))
    for row in cells:
        grid.add_row(*map(Text, row))
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def printable(text: str) -> str:
    """Text from a stranger's file must not steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
