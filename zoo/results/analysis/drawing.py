"""Draws the figure of one analysis on one env."""

import math

import pandas as pd
import seaborn as sns
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from zoo.protocols.analysis import Analysis

MAX_COLUMNS = 2


def draw(analysis: Analysis, numbers: pd.DataFrame, title: str, unit: str) -> Figure:
    """Draw all methods in one panel if the analysis has one curve, or else a panel for each."""
    with rc_context({**sns.axes_style("whitegrid"), "text.parse_math": False}):
        separate = len(analysis.curves) > 1
        panels = list(numbers.groupby("method", sort=False)) if separate else [("", numbers)]
        columns, rows = min(len(panels), MAX_COLUMNS), math.ceil(len(panels) / MAX_COLUMNS)
        height = 1 + 0.6 * numbers["method"].nunique() if analysis.marks else 3.4 * rows
        margin = 0.08 * numbers["method"].str.len().max() if analysis.marks else 0
        figure = Figure(figsize=(2.4 + margin + 4.8 * columns, height + 0.6), layout="constrained")
        figure.suptitle(title)
        for index, (method, part) in enumerate(panels, 1):
            first = next(iter(figure.axes), None)
            axes = figure.add_subplot(rows, columns, index, sharey=first)
            if analysis.marks:
                _table(axes, part, unit, analysis.scale)
            else:
                _lines(axes, part, "curve" if separate else "method")
                axes.set(title=method, xlabel="env steps", ylabel=unit)
    return figure


def _lines(axes: Axes, numbers: pd.DataFrame, by: str) -> None:
    lines = dict(list(numbers.groupby(by, sort=False)))
    palette = sns.color_palette("colorblind" if len(lines) <= 10 else "husl", len(lines))
    for (name, line), colour in zip(lines.items(), palette, strict=True):
        steps, mean, std = line["steps"], line["mean"], line["std"]
        gaps = mean.isna()
        if not gaps.all():  # each segment is a unit, or seaborn would join the line across a gap
            sns.lineplot(x=steps, y=mean, units=gaps.cumsum(), estimator=None, c=colour, ax=axes)
        isolated = gaps.shift(1, fill_value=True) & gaps.shift(-1, fill_value=True)
        axes.plot(steps[isolated], mean[isolated], ".", color=colour)
        axes.fill_between(steps, mean - std, mean + std, color=colour, alpha=0.2, linewidth=0)
        axes.plot([], [], color=colour, label=f"{name}: no data" if gaps.all() else name)
    axes.legend()
    axes.set_xlim(0, numbers["steps"].max())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _table(axes: Axes, numbers: pd.DataFrame, unit: str, maximum: float) -> None:
    labels = list(map(_cell_label, numbers["mean"], numbers["std"]))
    grid = numbers.assign(labels=labels).pivot(index="method", columns="share_of_run")
    sns.heatmap(
        grid["mean"].fillna(0).rename(columns="{:.0%}".format),
        annot=grid["labels"].to_numpy(),
        fmt="",
        cmap="Blues",
        vmin=0,
        vmax=maximum,
        linewidths=1,
        cbar=False,
        ax=axes,
    )
    axes.set(title=f"in {unit}", xlabel="fraction of the run", ylabel="")
    axes.tick_params(axis="y", rotation=0)


def _cell_label(mean: float, std: float) -> str:
    if math.isnan(mean):
        return "no data"
    return f"{mean:.2f}" if math.isnan(std) else f"{mean:.2f} ± {std:.2f}"
