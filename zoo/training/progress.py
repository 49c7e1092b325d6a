"""Shows a run's progress: a live bar, or in a pipe a line every ten seconds."""

from datetime import timedelta
from time import perf_counter

from rich import progress as bars
from rich.table import Column

from zoo.notebook import ProgressBar, in_notebook
from zoo.terminal import counted, printable, progress_console
from zoo.training.run import Run


def abbreviate(count: float) -> str:
    """Format 1,234,567 as 1.23M."""
    for unit, scale in (("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * scale:
            return f"{count / scale:.3g}{unit}"
    return f"{count:.0f}"


class Progress:
    def __init__(self, run: Run, time_limit: float | None, shown: bool) -> None:
        self._run, self._time_limit = run, time_limit
        self._start = run.steps, run.seconds
        self._console = progress_console(shown)
        self._in_cell = ProgressBar() if shown and in_notebook() else None
        self._live = self._console.is_interactive and not in_notebook()
        self._shown_at = perf_counter()
        self._bar = bars.Progress(
            bars.BarColumn(bar_width=None, table_column=Column(ratio=1)),
            bars.TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            redirect_stdout=False,
            expand=True,
            disable=not (shown and self._live),
        )
        self._task = self._bar.add_task("", total=run.settings.steps, completed=run.steps)

    def __enter__(self) -> None:
        run, about = self._run, self._run.config.about
        workers = run.workers.count
        heading = (
            f"Training {about.agent} on {about.env}: {abbreviate(run.settings.steps)} steps, "
            f"preset {about.preset}, seed {run.settings.seed}, {run.settings.device}, "
            f"{run.backend} backend"
            + (f" (as {run.why_torch})" if run.why_torch else "")
            + (f", {counted(workers, 'worker')}" if workers else "")
            + (f", from step {run.steps:,}" if run.steps else "")
        )
        self._console.print(printable(heading), soft_wrap=True)
        if (env := run.description) and env.game and not env.scripted:
            self._console.print(printable(f"zoo takes it for {env.game}."), soft_wrap=True)
        if self._live:
            self._bar.start()

    def update(self, force: bool = False) -> None:
        interval = 0.25 if self._live or self._in_cell else 10
        if not force and perf_counter() - self._shown_at < interval:
            return
        self._shown_at, steps = perf_counter(), self._run.steps
        if self._in_cell:
            self._in_cell.show(steps / self._run.settings.steps, self._text())
        elif self._live:
            self._bar.update(self._task, completed=steps, description=self._text(), refresh=True)
        else:
            self._console.print(self._text(), soft_wrap=True)

    def _text(self) -> str:
        run = self._run
        steps, seconds = run.steps - self._start[0], run.seconds - self._start[1]
        parts = [f"{abbreviate(run.steps)}/{abbreviate(run.settings.steps)}"]
        if steps and seconds:
            to_go = (run.settings.steps - run.steps) * seconds / steps
            if self._time_limit:
                to_go = min(to_go, self._time_limit - seconds)
            left = timedelta(seconds=round(max(0, to_go)))
            parts.append(f"{abbreviate(steps / seconds)} steps/s")
            parts.append(f"{str(left).removeprefix('0:')} left")
        latest = run.curve.latest() or (run.selection.monitored or {}).get("metrics", {})
        of_roles = [name for name in run.curve.names if name.startswith("return/")]
        for name in of_roles or ("return", *run.curve.names[2:3]):
            if (value := latest.get(name)) is not None:
                parts.append(f"{name} {value:.1f}" if abs(value) > 1 else f"{name} {value:.2f}")
        return printable("  ".join(parts))

    def __exit__(self, *error: object) -> None:
        self.update(force=True)
        if self._live:
            self._bar.stop()
