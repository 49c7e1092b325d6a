"""Who beat whom in a tournament."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.storage.figures import save_figure

LONGEST = 32  # characters of a name, from its end


def heat_map(result: Mapping[str, Any], path: Path) -> Path:
    from matplotlib.figure import Figure

    wins, draws = (np.array(result[key]) / result["episodes"] for key in ("wins", "draws"))
    names = [player["name"] for player in result["players"]]
    names = [name if len(name) <= LONGEST else "…" + name[-LONGEST:] for name in names]
    points = np.where(np.eye(len(names)), np.nan, wins + draws / 2)

    side = 1.0 * len(names)
    figure = Figure(
        figsize=(side + 2.6 + 0.085 * max(map(len, names)), side + 1.6), layout="constrained"
    )
    axes = figure.add_subplot()
    image = axes.imshow(points, cmap="RdBu", vmin=0, vmax=1, aspect="auto")
    for i, j in np.argwhere(~np.isnan(points)):
        text = " / ".join(f"{100 * share:.0f}" for share in (wins[i, j], draws[i, j], wins[j, i]))
        colour = "white" if abs(points[i, j] - 0.5) > 0.3 else "black"
        axes.text(j, i, text, ha="center", va="center", color=colour, fontsize=8)
    rated = [f"{n} ({p['rating']:+z.0f})" for n, p in zip(names, result["players"], strict=True)]
    axes.set_yticks(range(len(names)), rated, parse_math=False)
    axes.set_xticks(range(len(names)), names, parse_math=False, rotation=30, ha="right")
    axes.set_title(
        f"{result['env']}: % won / drawn / lost by the row\nof {result['episodes']:,} games a pair",
        loc="left",
        fontsize=11,
        parse_math=False,
    )
    axes.spines[:].set_visible(False)
    figure.colorbar(image, shrink=0.7, label="the row's share of the points")
    return save_figure(figure, path)
