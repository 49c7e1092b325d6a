"""Shows the progress of many runs: live bars in a terminal, and a line as each run ends."""

from pathlib import Path
from time import perf_counter
from typing import Self

from rich import progress as bars
from rich.table import Column

from zoo.experiments.jobs import Job
from zoo.experiments.local_worker import Event
from zoo.notebook import ProgressBar, in_notebook
from zoo.terminal import printable, progress_console
from zoo.training.progress import abbreviate

MAX_BARS = 12


class Board:
    def __init__(self, out: Path, shown: bool) -> None:
        self._out, self._shown_at = out, perf_counter()
        self._console = progress_console(shown)
        self._in_cell = ProgressBar() if shown and in_notebook() else None
        self._live = shown and self._console.is_interactive and not in_notebook()
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False, table_column=Column(max_width=50)),
            bars.BarColumn(bar_width=None, table_column=Column(ratio=1)),
            bars.TextColumn("{task.fields[text]}", markup=False),
            bars.TimeRemainingColumn(compact=True),
            console=self._console,
            auto_refresh=False,
            speed_estimate_period=300,
            redirect_stdout=False,
            expand=True,
            transient=True,
            disable=not self._live,
        )
        self._overall = self._bars.add_task("all", text="")
        self._running: dict[Path, bars.TaskID] = {}
        self._fractions: dict[Path, float] = {}
        self._notes: set[str] = set()
        self._ended = self._total = 0

    def expect(self, count: int, text: str) -> None:
        """Add `count` runs to the total, and log `text`."""
        self._total += count
        self._bars.update(self._overall, total=self._total)
        self.log(text)

    def log(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def log_job(self, job: Job, text: str) -> None:
        self.log(f"{self._name(job)} {text}")

    def _name(self, job: Job) -> str:
        return job.folder.relative_to(self._out).as_posix()

    def show(self, job: Job, event: Event) -> None:
        if event["kind"] == "note" and event["text"] not in self._notes:
            self._notes.add(event["text"])
            self.log(event["text"])
        elif event["kind"] == "end":
            self._end(job, event)
        elif "steps" in event:
            if job.folder not in self._running:
                self._running[job.folder] = self._bars.add_task(self._name(job), total=1, text="")
            self._fractions[job.folder] = fraction = min(1, event["steps"] / job.steps)
            text = f"{abbreviate(event['steps'])}/{abbreviate(job.steps)}"
            visible = job.folder in list(self._running)[:MAX_BARS]
            bar = self._running[job.folder]
            self._bars.update(bar, completed=fraction, text=text, visible=visible)

    def _end(self, job: Job, event: Event) -> None:
        self._ended += 1
        self._fractions[job.folder] = 1
        if job.folder in self._running:
            self._bars.remove_task(self._running.pop(job.folder))
        score = job.score()
        detail = f"return {score.metrics['return']:.4g}" if score else event["error"]
        ending = f"{event['status']}: {detail}" if detail else event["status"]
        self.log(f"{self._ended}/{self._total} {self._name(job)} {ending}")

    def refresh(self) -> None:
        if perf_counter() - self._shown_at < (0.25 if self._live or self._in_cell else 60):
            return
        self._shown_at, done = perf_counter(), sum(self._fractions.values())
        self._bars.update(self._overall, completed=done, text=f"{self._ended}/{self._total} runs")
        if self._in_cell:
            self._show_in_cell(self._in_cell)
        elif self._live:
            self._bars.refresh()
        else:
            self.log(f"{done / self._total:.0%} done, and {len(self._running)} running")

    def _show_in_cell(self, bar: ProgressBar) -> None:
        fraction = sum(self._fractions.values()) / max(self._total, 1)
        bar.show(fraction, f"{self._ended}/{self._total} runs")

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._in_cell:
            self._show_in_cell(self._in_cell)
        elif self._live:
            self._bars.stop()
