"""Draws learning curves."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.envs.games.seats import OUTCOMES
from zoo.errors import ZooError, suggest
from zoo.policies.ratings import RATING
from zoo.protocols.pool import COPY
from zoo.results.factories import Factories, with_factories
from zoo.results.groups import Group, grouped, independent, split
from zoo.results.namesakes import told_apart
from zoo.results.records import SECONDS, STEPS, VALUE, Points, Record, find
from zoo.results.statistics import mean_curve
from zoo.settings.parsing import several
from zoo.storage.figures import figure_path, save_figure
from zoo.storage.files import StrPath, next_free
from zoo.storage.run_folder import CURVE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.gridspec import SubplotSpec

TITLES = {"steps": "steps per episode", RATING: "Elo rating (the scripted players have 0)"}
OPPONENT_TITLES = {"win": "win rate by opponent", "share": "fraction of games by opponent"}
AXES = {"steps": STEPS, "time": SECONDS}
MAX_POOLS = 4
Palette = Mapping[str, str]  # a colour for each method

log = logging.getLogger("zoo")


def plot(
    *runs: StrPath,
    out: StrPath | None = None,
    x: str = "steps",
    metric: str | Sequence[str] = (),
    compare: str | Sequence[str] = (),
    assume_same: bool = False,
    env: Factories = (),
) -> Path:
    """Draw all runs in or under these folders against "steps" or "time", a panel for each metric.

    Runs that differ only in their seed give one mean with its 95% interval. Each task has its
    own rows. A single run with self-play gets two more panels, about its opponents. `out` defaults
    to a new file in runs/, and a notebook shows the figure too. With `assume_same`, envs, agents
    and starting weights of one name count as the same, whatever their checksums. Runs on a factory
    get its name, if `env` has it.
    """
    path = figure_path(next_free("curves", ".png") if out is None else out)
    records = with_factories([Record.read(folder) for folder in find(runs)], env, (), assume_same)
    repeats: dict[str, str] = {}
    records = list(independent(records if assume_same else told_apart(records), repeats))
    for folder, reason in repeats.items():
        log.warning("%s is left out. %s", folder, reason)
    return save_figure(_figure(records, x, metric, compare), path)


def write_curve(run: Path) -> None:
    """Draw the picture that a run keeps in its folder."""
    save_figure(_figure([Record.read(run)], "steps", (), ()), run / CURVE, inline=False)


def _figure(
    records: Sequence[Record], x: str, metric: str | Sequence[str], compare: str | Sequence[str]
) -> "Figure":
    from matplotlib.figure import Figure  # a bare Figure needs no backend and no display

    if (column := AXES.get(x.casefold())) is None:
        raise ZooError(f"The x axis cannot be '{x}'. {suggest('', AXES)}")
    groups = grouped(records, several(compare))
    if len(records) == 1:
        groups = [replace(groups[0], method=records[0].folder.resolve().name)]
    tasks, palette = split(groups, lambda group: group.task), colours(groups)
    panels, columns = _layout(tasks, [name.casefold() for name in several(metric)])
    pools = [g for g in groups if len(g.records) == 1 and "opponents" in g.records[0].series]
    pools = pools[:MAX_POOLS]

    row = math.ceil(len(panels) / columns)
    size = 4.4 * max(columns, 1.5), 3.1 * (row + len(pools)) + 0.6
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(row + len(pools), 2 * columns)
    for index, (task, name) in enumerate(panels):
        if name:
            down, across = divmod(index, columns)
            title = TITLES.get(name, name.replace("_", " "))
            if len(tasks) > 1:
                title = f"{task[0].task}\n{title}"
            axes = _panel(figure, grid[down, 2 * across : 2 * across + 2], title, column)
            _curves(axes, task, name, column, palette)
    for down, group in enumerate(pools, row):
        for half, (measure, title) in enumerate(OPPONENT_TITLES.items()):
            if len(groups) > 1:
                title = f"{group.method}: {title}"
            axes = _panel(figure, grid[down, half * columns : (half + 1) * columns], title, column)
            _opponents(axes, group.records[0].series["opponents"], measure, column)
    _legend(figure, groups, palette)
    return figure


def _layout(
    tasks: Sequence[list[Group]], wanted: Sequence[str]
) -> tuple[list[tuple[list[Group], str]], int]:
    """Return each panel's task and metric, and the column count. Blanks pad a task's last row."""
    logged = [
        list(dict.fromkeys(n for group in task for run in group.records for n in run.metrics()))
        for task in tasks
    ]
    known = {name.casefold() for names in logged for name in names}
    if unknown := [name for name in wanted if name not in known]:
        raise ZooError(f"These runs have no metric '{unknown[0]}'. {suggest(unknown[0], known)}")
    shown = [
        [n for n in names or ["return"] if n.casefold() in wanted or not wanted] for names in logged
    ]
    longest = max(map(len, shown))
    across = longest if longest > 1 else sum(map(len, shown))
    columns = 2 if across == 4 else min(across, 3)
    if longest > 1:
        shown = [names + [""] * (-len(names) % columns) for names in shown]
    return [(t, name) for t, names in zip(tasks, shown, strict=True) for name in names], columns


def task_figure(groups: Sequence[Group], metric: str, palette: Palette) -> "Figure":
    """Draw one metric on one task, against steps and against time."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    grid = figure.add_gridspec(1, 2)
    for side, column in enumerate(AXES.values()):
        _curves(_panel(figure, grid[side], metric, column), groups, metric, column, palette)
    _legend(figure, groups, palette)
    return figure


def colours(groups: Sequence[Group]) -> Palette:
    from matplotlib import colormaps, colors

    methods = list(dict.fromkeys(group.method for group in groups))
    if len(methods) <= 10:
        return {method: colors.to_hex(f"C{number}") for number, method in enumerate(methods)}
    shades = colormaps["turbo"](np.linspace(0.03, 0.97, len(methods)))
    return dict(zip(methods, map(colors.to_hex, shades), strict=True))


def _panel(figure: "Figure", place: "SubplotSpec", title: str, x: int) -> "Axes":
    from matplotlib.ticker import EngFormatter

    axes = figure.add_subplot(place)
    axes.set_title(title, loc="left", parse_math=False)
    axes.set_xlabel("env steps" if x == STEPS else "wall time, s")
    if x == STEPS:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _curves(axes: "Axes", groups: Sequence[Group], metric: str, x: int, palette: Palette) -> None:
    """Draw a line for the training episodes, and rings for the evaluations."""
    from matplotlib.ticker import EngFormatter

    played, extremes = False, list[float]()
    for group in groups:
        colour = palette[group.method]
        training, scores = (
            [points for record in group.records if len(points := record.points(kind, metric))]
            for kind in ("episodes", "evaluation")
        )
        played |= any("episodes" in record.series for record in group.records)
        extremes += [end(points[:, VALUE]) for points in training + scores for end in (min, max)]
        if len(curves := training or scores) > 1:
            at, mean, error = mean_curve([(points[:, x], points[:, VALUE]) for points in curves])
            axes.plot(at, mean, color=colour, linewidth=1.5, marker="." if len(at) < 2 else "")
            axes.fill_between(at, mean - error, mean + error, color=colour, alpha=0.18, lw=0)
        elif training or (curves and metric == RATING):
            marker = "." if len(curves[0]) < 30 else ""
            axes.plot(*curves[0][:, [x, VALUE]].T, color=colour, linewidth=1.2, marker=marker)
        if scores:
            count = sorted(map(len, scores))[
                (len(scores) - 1) // 2
            ]  # over half the runs have these
            means = [np.mean([p[n] for p in scores if len(p) > n], axis=0) for n in range(count)]
            axes.plot(
                *np.array(means)[:, [x, VALUE]].T, "o", color=colour, mfc="white", markersize=5
            )
    if x == STEPS and not played:  # an offline agent's steps are updates
        axes.set_xlabel("steps")
    if metric in OUTCOMES and all(0 <= end <= 1 for end in extremes):
        axes.set_ylim(-0.03, 1.03)
    elif extremes and (margin := 0.05 * (max(extremes) - min(extremes))):
        # Few seeds give a huge interval, which must not set the range of the axis.
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, min(extremes) - margin), min(high, max(extremes) + margin))
    if max(map(abs, extremes), default=0) >= 100_000:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)


def _opponents(axes: "Axes", pool: Mapping[str, Points], measure: str, x: int) -> None:
    """Draw a line for each fixed opponent, and one band for all the learner's copies."""
    names = [key.removeprefix("share/") for key in pool if key.startswith("share/")]
    curves = {name: pool.get(f"{measure}/{name}", np.empty((0, 3))) for name in names}
    copies = [curves.pop(name) for name in names if name.startswith(COPY)]
    for number, (name, points) in enumerate(curves.items(), 1):
        style: dict[str, Any] = {"marker": "." if len(points) < 10 else "", "zorder": 3}
        axes.plot(points[:, x], points[:, VALUE], color=f"C{number}", label=name, **style)
    if copies:
        points = np.concatenate(copies)
        at = np.unique(points[:, x])
        values = [points[points[:, x] == each, VALUE] for each in at]
        # The band is their range of win rates, or their total share of the games.
        ends = [(min(v), max(v)) if measure == "win" else (0, sum(v)) for v in values]
        low, high = np.reshape(ends, (-1, 2)).T
        axes.fill_between(at, low, high, color="C0", alpha=0.3, lw=1, label="own copies")
    axes.set_ylim(-0.03, 1.03)
    axes.set_xlim(left=0)
    if measure == "share" and names:
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        for text in axes.legend(**beside).get_texts():
            text.set_parse_math(False)


def _legend(figure: "Figure", groups: Sequence[Group], palette: Palette) -> None:
    from matplotlib.lines import Line2D

    handles, labels = [], []
    for of_method in split(groups, lambda group: group.method):
        method, counts = of_method[0].method, sorted({len(group.records) for group in of_method})
        handles.append(Line2D([], [], color=palette[method]))
        runs = " or ".join(map(str, counts))
        labels.append(f"{method} ({runs} runs)" if counts[-1] > 1 else method)
    handles.append(Line2D([], [], ls="", marker="o", color="grey", markerfacecolor="white"))
    fitting = int(figure.get_figwidth() * 12 / (max(map(len, labels)) + 7))  # 12 letters an inch
    place: dict[str, Any] = {"loc": "outside upper center", "ncols": max(1, min(4, fitting))}
    is_apart = any(record.eval_env for group in groups for record in group.records)
    rings = "on the evaluation env" if is_apart else "evaluation"
    for text in figure.legend(handles, [*labels, rings], frameon=False, **place).get_texts():
        text.set_parse_math(False)
    figure.set_figheight(figure.get_figheight() + 0.25 * (len(labels) // place["ncols"]))
