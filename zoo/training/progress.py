"""Shows how a run is going: a live bar in a terminal, and a line now and then in a pipe."""

from datetime import timedelta
from time import perf_counter

from rich import progress as bars
from rich.table import Column

from zoo.terminal import printable, progress_console
from zoo.training.run import Run


def short(count: float) -> str:
    """1,234,567 as 1.23M."""
    for unit, scale in (("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * scale:
            return f"{count / scale:.3g}{unit}"
    return f"{count:.0f}"


class Progress:
    def __init__(self, run: Run, time_limit: float | None, shown: bool) -> None:
        self._run, self._time_limit = run, time_limit or float("inf")
        self._start = run.env.steps, run.seconds
        self._console = progress_console(shown)
        self._live = self._console.is_interactive or self._console.is_jupyter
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
        self._task = self._bar.add_task("", total=run.settings.steps, completed=run.env.steps)

    def __enter__(self) -> None:
        run, about = self._run, self._run.config.about
        heading = (
            f"Training {about.agent} on {about.env}: {short(run.settings.steps)} steps, "
            f"preset {about.preset}, seed {run.settings.seed}, {run.settings.device}"
            + (f", from step {run.env.steps:,}" if run.env.steps else "")
        )
        self._console.print(printable(heading), soft_wrap=True)
        if self._live:
            self._bar.start()

    def update(self, now: bool = False) -> None:
        if not now and perf_counter() - self._shown_at < (0.25 if self._live else 10):
            return
        self._shown_at = perf_counter()
        if self._live:
            steps = self._run.env.steps
            self._bar.update(self._task, completed=steps, description=self._text(), refresh=True)
        else:
            self._console.print(self._text(), soft_wrap=True)

    def _text(self) -> str:
        run = self._run
        steps, seconds = run.env.steps - self._start[0], run.seconds - self._start[1]
        parts = [f"{short(run.env.steps)}/{short(run.settings.steps)}"]
        if steps and seconds:
            to_go = (run.settings.steps - run.env.steps) * seconds / steps
            left = timedelta(seconds=round(max(0, min(to_go, self._time_limit - seconds))))
            parts += [f"{short(steps / seconds)} steps/s", f"{str(left).removeprefix('0:')} left"]
        latest = run.curve.latest() or (run.selection.monitored or {}).get("metrics", {})
        scores = ("return", *run.curve.names[2:3])
        parts += [
            f"{name} {latest[name]:.{1 if abs(latest[name]) > 1 else 2}f}"
            for name in scores
            if name in latest
        ]
        return printable("  ".join(parts))

    def __exit__(self, *error: object) -> None:
        self.update(now=True)
        if self._live:
            self._bar.stop()
