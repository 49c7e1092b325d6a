"""Measures the main table of docs/benchmarks.md, and writes it there. Use an idle machine."""

import argparse
import re
from functools import partial
from pathlib import Path

import general
import peers
import resources
import side_by_side as bench
import snake
import speed
import time_to_score

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
TABLE = re.compile(r"^Measured on .*\n\n\| Figure .*\n.*\n((?:\|.*\n)*)", re.MULTILINE)
PARTS = {
    "rltools": peers.rltools,
    "jax": peers.jax,
    "release": peers.release,
    "general": general.rows,
    "busy": resources.busy,
    "compiling": resources.compiling,
    "memory": resources.memory,
    "evaluations": resources.evaluations,
    "shipped": snake.shipped,
    "default": snake.default_run,
    "start": snake.start,
    "time": time_to_score.rows,
    "speed": speed.rows,
}


def write(measured: list[bench.Row], whole: bool) -> None:
    """Rows that were not measured stay, unless `whole`."""
    page = PAGE.read_text(encoding="utf-8")
    old, heading = TABLE.search(page), f"Measured on {bench.machine()}.\n"
    if not whole and old[1] and not old[0].startswith(heading):
        raise SystemExit("The table is from another machine, so only a whole run can replace it.")
    lines = [*([] if whole else old[1].splitlines()), *map(bench.line, measured)]
    rows = {(line.split("|")[1], line.split("|")[3].partition(":")[0]): line for line in lines}
    table = [
        heading,
        "| Figure | zoo | Peer | zoo's lead |",
        "|---|---|---|---|",
        *rows.values(),
        "",
    ]
    PAGE.write_text(page.replace(old[0], "\n".join(table)), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    general.add_against(parser)
    options, measured = parser.parse_args(), []
    only, parts = options.only, PARTS | {"general": partial(general.rows, against=options.against)}
    for name in only or PARTS:
        for row in parts[name]():
            bench.row(*row)
            measured.append(row)
    write(measured, whole=not only)
