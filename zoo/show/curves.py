"""Learning curves."""

import math
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.errors import ZooError
from zoo.games.joint import OUTCOMES
from zoo.games.pool import COPY
from zoo.show.figures import check_name, save
from zoo.storage.files import StrPath, user_path
from zoo.storage.run_folder import read_metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TITLES = {"steps": "steps per episode"}
OPPONENT_TITLES = {"win": "win rate by opponent", "share": "share of games by opponent"}
Series = dict[str, list[tuple[int, float]]]


def series(rows: list[dict[str, Any]], kind: str) -> Series:
    """For each metric, the steps and values of the rows of one kind."""
    found: Series = defaultdict(list)
    for row in rows:
        if row["kind"] == kind:
            for name, value in row["metrics"].items():
                found[name].append((row["steps"], value))
    return found


def plot(*runs: StrPath, out: StrPath) -> Path:
    """Draw the runs' training episodes and evaluations against steps, a panel for each metric.

    A run with self-play gets two more panels, of its opponents.
    """
    from matplotlib.figure import Figure  # a bare Figure needs no backend and no display

    path, folders = user_path(out), [user_path(run) for run in runs]
    check_name(path)
    if not folders:
        raise ZooError("Give at least one run folder to plot.")
    logs = [read_metrics(folder) for folder in folders]
    own = [folder.resolve().name for folder in folders]
    labels = own if len(set(own)) == len(own) else [str(folder) for folder in folders]
    curves = [(series(rows, "episodes"), series(rows, "evaluation")) for rows in logs]
    names = list(dict.fromkeys(name for pair in curves for part in pair for name in part))
    names = names or ["return"]
    pools = {label: series(rows, "opponents") for label, rows in zip(labels, logs, strict=True)}
    pools = {label: pool for label, pool in pools.items() if pool}

    columns = 2 if len(names) == 4 else min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    size = 4.4 * max(columns, 1.5), 3.1 * (rows + len(pools)) + 0.6
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(rows + len(pools), 2 * columns)
    for index, name in enumerate(names):
        row, column = divmod(index, columns)
        title = TITLES.get(name, name.replace("_", " "))
        axes = _panel(figure, grid[row, 2 * column : 2 * column + 2], title)
        for number, (training, evaluations) in enumerate(curves):
            points, scores = (np.reshape(part[name], (-1, 2)).T for part in (training, evaluations))
            marker = "." if points.shape[1] < 30 else ""
            axes.plot(*points, color=f"C{number}", linewidth=1.2, marker=marker)
            axes.plot(*scores, "o", color=f"C{number}", markerfacecolor="white", markersize=5)
        if name in OUTCOMES and 0 <= axes.dataLim.y0 <= axes.dataLim.y1 <= 1:
            axes.set_ylim(-0.03, 1.03)
    for row, (label, pool) in enumerate(pools.items(), rows):
        for half, (measure, title) in enumerate(OPPONENT_TITLES.items()):
            place = grid[row, half * columns : (half + 1) * columns]
            _opponents(_panel(figure, place, f"{label}: " * (len(runs) > 1) + title), pool, measure)
    figure.axes[0].set_xlim(left=0)
    if not any(training for training, _ in curves):  # an offline agent's steps are updates
        for axes in figure.axes:
            axes.set_xlabel("steps")
    _legend(figure, labels)
    return save(figure, path)


def _panel(figure: "Figure", place: Any, title: str) -> "Axes":
    from matplotlib.ticker import EngFormatter

    axes = figure.add_subplot(place, sharex=next(iter(figure.axes), None))
    axes.set_title(title, loc="left", parse_math=False)
    axes.set_xlabel("env steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _opponents(axes: "Axes", pool: Series, measure: str) -> None:
    """A bold line for each fixed opponent, and a thin one for each copy, the newest darkest."""
    from matplotlib import colormaps

    names = [key.removeprefix("share/") for key in pool if key.startswith("share/")]
    copies = [name for name in names if name.startswith(COPY)]
    for number, name in enumerate(names):
        style: dict[str, Any] = {"color": f"C{number + 1}", "lw": 2, "label": name, "zorder": 3}
        if name in copies:
            shade = colormaps["Blues"](0.3 + 0.7 * (copies.index(name) + 1) / len(copies))
            style = {"color": shade, "lw": 0.9, "label": "own copies" * (name == copies[-1])}
        axes.plot(*np.reshape(pool[f"{measure}/{name}"], (-1, 2)).T, **style)
    axes.set_ylim(-0.03, 1.03)
    if measure == "share":
        for text in axes.legend(frameon=False, loc="upper right").get_texts():
            text.set_parse_math(False)


def _legend(figure: "Figure", labels: list[str]) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], color=f"C{number}") for number in range(len(labels))]
    handles.append(Line2D([], [], ls="", marker="o", color="grey", markerfacecolor="white"))
    legend = figure.legend(
        handles, [*labels, "evaluation"], loc="outside upper center", ncols=4, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
