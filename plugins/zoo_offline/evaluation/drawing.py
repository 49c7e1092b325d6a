"""Plots an off-policy evaluation: a panel for each estimator, a row for each candidate."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.commands import save_figure
from zoo_offline.evaluation.estimators import NAMES


def labels(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return each candidate's name, with its behaviour policy and dataset id where those differ."""
    keys = [key for key in ("behavior", "dataset_id") if len({row[key] for row in rows}) > 1]
    return [" / ".join(str(row[key]) for key in [*keys, "name"]) for row in rows]


def draw(result: Mapping[str, Any], path: Path) -> Path:
    from matplotlib.figure import Figure

    rows = result["candidates"]
    names = [n for n in NAMES if any(row["estimates"][n]["value"] is not None for row in rows)]
    figure = Figure(figsize=(4.5 + 1.7 * len(names), 1.7 + 0.3 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name in zip(panels, names, strict=True):
        axes.axvline(result["logged"]["value"], color="grey", ls=":", label="the logged episodes")
        for position, row in enumerate(rows):
            if (estimate := row["estimates"][name])["value"] is not None:
                axes.plot(
                    estimate["ci95"] or [], [position] * len(estimate["ci95"] or []), color="C0"
                )
                axes.plot(
                    estimate["value"], position, "o", color="C0", label="estimate, 95% interval"
                )
            if "truth" in row:
                axes.plot(row["truth"]["value"], position, "x", color="C3", label="truth")
        axes.set_title(name, fontweight="bold" if name == result["ranked_by"] else "normal")
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(axis="x", nbins=3)
    panels[0].set_yticks(range(len(rows)), labels(rows), parse_math=False)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    handles, captions = panels[0].get_legend_handles_labels()
    legend = dict(zip(captions, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel(
        f"return over {result['horizon']} steps, with gamma {result['gamma']:g}", fontsize="medium"
    )
    return save_figure(figure, path)
