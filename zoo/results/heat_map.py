"""Draws the results of a tournament as a heat map."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.storage.figures import save_figure

MAX_NAME_LENGTH = 32  # a longer name keeps its end


def heat_map(result: Mapping[str, Any], path: Path) -> Path:
    from matplotlib.figure import Figure

    wins, draws = (np.array(result[key]) / result["episodes"] for key in ("wins", "draws"))
    names = [player["name"] for player in result["players"]]
    names = [
        name if len(name) <= MAX_NAME_LENGTH else "…" + name[-MAX_NAME_LENGTH:] for name in names
    ]
    points = np.where(np.eye(len(names)), np.nan, wins + draws / 2)

    size = len(names) + 2.6 + 0.085 * max(map(len, names)), len(names) + 1.6
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    image = axes.imshow(points, cmap="RdBu", vmin=0, vmax=1, aspect="auto")
    for i, j in np.argwhere(~np.isnan(points)):
        text = " / ".join(f"{100 * rate:.0f}" for rate in (wins[i, j], draws[i, j], wins[j, i]))
        colour = "white" if abs(points[i, j] - 0.5) > 0.3 else "black"
        axes.text(j, i, text, ha="center", va="center", color=colour, fontsize=8)
    rated = [f"{n} ({p['rating']:+z.0f})" for n, p in zip(names, result["players"], strict=True)]
    axes.set_yticks(range(len(names)), rated, parse_math=False)
    axes.set_xticks(range(len(names)), names, parse_math=False, rotation=30, ha="right")
    title = f"% won / drawn / lost by the row\nof {result['episodes']:,} games a pair"
    axes.set_title(f"{result['env']}: {title}", loc="left", fontsize=11, parse_math=False)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, shrink=0.7, label="the row's fraction of the points")
    return save_figure(figure, path)
