"""The figure of one analysis on one env."""

import math

import pandas as pd
import seaborn as sns
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from zoo.protocols.analysis import Analysis

ACROSS = 2  # panels side by side


def draw(analysis: Analysis, numbers: pd.DataFrame, title: str, unit: str) -> Figure:
    """Methods share a panel if the analysis has one curve, and otherwise each has its own."""
    with rc_context({**sns.axes_style("whitegrid"), "text.parse_math": False}):
        apart = len(analysis.curves) > 1
        panels = list(numbers.groupby("method", sort=False)) if apart else [("", numbers)]
        columns, rows = min(len(panels), ACROSS), math.ceil(len(panels) / ACROSS)
        height = 1 + 0.6 * numbers["method"].nunique() if analysis.marks else 3.4 * rows
        margin = 0.08 * numbers["method"].str.len().max() if analysis.marks else 0
        figure = Figure(figsize=(2.4 + margin + 4.8 * columns, height + 0.6), layout="constrained")
        figure.suptitle(title)
        for index, (method, own) in enumerate(panels, 1):
            first = next(iter(figure.axes), None)
            axes = figure.add_subplot(rows, columns, index, sharey=first)
            if analysis.marks:
                _table(axes, own, unit, analysis.scale)
            else:
                _lines(axes, own, "curve" if apart else "method")
                axes.set(title=method, xlabel="env steps", ylabel=unit)
    return figure


def _lines(axes: Axes, numbers: pd.DataFrame, by: str) -> None:
    lines = dict(list(numbers.groupby(by, sort=False)))
    palette = sns.color_palette("colorblind" if len(lines) <= 10 else "husl", len(lines))
    for (name, line), colour in zip(lines.items(), palette, strict=True):
        steps, mean, std = line["steps"], line["mean"], line["std"]
        gaps = mean.isna()
        if not gaps.all():  # each stretch is a unit, or seaborn would join the line across a gap
            sns.lineplot(x=steps, y=mean, units=gaps.cumsum(), estimator=None, c=colour, ax=axes)
        alone = gaps.shift(1, fill_value=True) & gaps.shift(-1, fill_value=True)
        axes.plot(steps[alone], mean[alone], ".", color=colour)
        axes.fill_between(steps, mean - std, mean + std, color=colour, alpha=0.2, linewidth=0)
        axes.plot([], [], color=colour, label=f"{name}: no data" if gaps.all() else name)
    axes.legend()
    axes.set_xlim(0, numbers["steps"].max())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _table(axes: Axes, numbers: pd.DataFrame, unit: str, most: float) -> None:
    words = [
        "no data" if math.isnan(mean) else f"{mean:.2f}" + f" ± {std:.2f}" * (not math.isnan(std))
        for mean, std in zip(numbers["mean"], numbers["std"], strict=True)
    ]
    grid = numbers.assign(words=words).pivot(index="method", columns="share_of_run")
    sns.heatmap(
        grid["mean"].fillna(0).rename(columns="{:.0%}".format),
        annot=grid["words"].to_numpy(),
        fmt="",
        cmap="Blues",
        vmin=0,
        vmax=most,
        linewidths=1,
        cbar=False,
        ax=axes,
    )
    axes.set(title=f"in {unit}", xlabel="share of the run", ylabel="")
    axes.tick_params(axis="y", rotation=0)
