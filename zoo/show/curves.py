"""Learning curves."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import ZooError
from zoo.storage.files import StrPath, replacing, user_path
from zoo.storage.run_folder import read_metrics

FORMATS = (".png", ".pdf", ".svg")
TITLES = {"steps": "episode length (steps)"}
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
    """Draw the runs' training episodes and evaluations against steps, a panel for each metric."""
    from matplotlib.figure import Figure  # a bare Figure needs no backend and no display
    from matplotlib.lines import Line2D
    from matplotlib.ticker import EngFormatter

    path, folders = user_path(out), [user_path(run) for run in runs]
    if path.suffix.lower() not in FORMATS:
        raise ZooError(f"Cannot draw {path}. Name a file that ends in {', '.join(FORMATS)}.")
    if not folders:
        raise ZooError("Give at least one run folder to plot.")
    logs = [read_metrics(folder) for folder in folders]
    curves = [(series(rows, "episodes"), series(rows, "evaluation")) for rows in logs]
    names = list(dict.fromkeys(name for pair in curves for part in pair for name in part))
    names = names or ["return"]

    columns = 2 if len(names) == 4 else min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(4.4 * max(columns, 1.5), 3.1 * rows + 0.6), layout="constrained")
    for index, name in enumerate(names):
        axes = figure.add_subplot(rows, columns, index + 1, sharex=next(iter(figure.axes), None))
        for number, (training, evaluations) in enumerate(curves):
            points, scores = (np.reshape(part[name], (-1, 2)).T for part in (training, evaluations))
            marker = "." if points.shape[1] < 30 else ""
            axes.plot(*points, color=f"C{number}", linewidth=1.2, marker=marker)
            axes.plot(*scores, "o", color=f"C{number}", markerfacecolor="white", markersize=5)
        axes.set_title(TITLES.get(name, name.replace("_", " ")), loc="left", parse_math=False)
        axes.set_xlabel("env steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_xlim(left=0)

    own = [folder.resolve().name for folder in folders]
    labels = own if len(set(own)) == len(own) else [str(folder) for folder in folders]
    handles = [Line2D([], [], color=f"C{number}") for number in range(len(folders))]
    handles.append(Line2D([], [], ls="", marker="o", color="grey", markerfacecolor="white"))
    legend = figure.legend(
        handles, [*labels, "evaluation"], loc="outside upper center", ncols=4, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=120)
    return path
