"""Trains a run in its folder until its budget, its time or a signal ends it."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from zoo.envs.monitor import Episodes
from zoo.errors import ZooError
from zoo.plugins.registry import registry
from zoo.policies.weights import Weights
from zoo.show.curves import plot
from zoo.storage import archive
from zoo.storage.metrics_log import MetricsLog, cut_back
from zoo.storage.run_folder import BEST, CHECKPOINT, CONFIG, CURVE, LAST, prepare
from zoo.training.progress import Progress
from zoo.training.run import Run
from zoo.training.signals import Interrupted, Stop

UPDATE_ROWS = 200  # how many iterations of a run have their losses logged
OPPONENT_ROWS = 50
SAVE_RATIO = 50  # training goes on for at least this many times as long as the last save took


class Loop:
    """Only checkpoints follow the clock. All else follows steps, and so repeats exactly."""

    def __init__(self, run: Run, folder: Path, log_size: int) -> None:
        self.run, self.folder = run, folder
        self.started = perf_counter() - run.seconds
        prepare(folder)
        # The checkpoint comes first: a folder with anything else in it can always be resumed.
        self._save(cut_back(folder, log_size))
        run.config.write(folder / CONFIG)
        self.log = MetricsLog(folder)
        run.env.on_episodes = self._episodes_ended

    def train(self, time_limit: float | None, progress: Progress) -> dict[str, Any]:
        run, status = self.run, "failed"
        self._emit("zoo_run_started", config=run.config.tables(), steps=run.env.steps)
        try:
            with ExitStack() as stack:
                stop = stack.enter_context(Stop())
                stack.enter_context(closing(self.log))
                with progress:
                    ending = self._iterate_until(stop, time_limit, progress)
                self._checkpoint()
                self._finish(ending)
                status = ending
        except Exception as error:
            error.add_note(f"{self.folder} keeps its checkpoint from step {self._saved_steps:,}.")
            raise
        finally:
            self._emit("zoo_run_ended", status=status)
        result = {
            "run": str(self.folder),
            "agent": run.config.about.agent,
            "env": run.config.about.env,
            "status": status,
            "steps": run.env.steps,
            "seconds": run.seconds,
            "steps_per_second": run.env.steps / run.seconds if run.seconds else 0.0,
            "best": run.best and {"steps": run.best.steps, "metrics": run.best_metrics},
            "monitored": run.monitored,
        }
        if stop.signal is not None:
            raise Interrupted(stop.signal, result)
        return result

    def _iterate_until(self, stop: Stop, time_limit: float | None, progress: Progress) -> str:
        run, saved_at = self.run, perf_counter()
        self.started = saved_at - run.seconds
        deadline = saved_at + (time_limit or math.inf)
        while run.env.steps < run.settings.steps:
            if stop.signal is not None:
                return "interrupted"
            if perf_counter() >= deadline:
                return "out of time"
            every = run.settings.checkpoint_every
            if perf_counter() - saved_at >= (every and max(every, SAVE_RATIO * self._save_took)):
                self._checkpoint()
                saved_at = perf_counter()
            self._iterate()
            run.seconds = perf_counter() - self.started
            progress.update()
        return "finished"

    def _iterate(self) -> None:
        run, before, budget = self.run, self.run.env.steps, self.run.settings.steps
        figures = {k: float(v) for k, v in run.iterate(before / budget).items()}
        if run.env.steps == before:
            raise ZooError(f"{run.config.about.agent}.iterate took no step in `setup.env`.")
        for name, value in figures.items():
            if not math.isfinite(value):
                raise self._diverged(f"{name} is {value}")

        def passed_one_of(marks: int) -> bool:
            return min(run.env.steps, budget) * marks // budget > before * marks // budget

        if passed_one_of(UPDATE_ROWS):
            self._record("update", {"metrics": figures})
        if run.self_play:
            run.self_play.consider_copy(before, run.env.steps, self._finite_weights)
            if passed_one_of(OPPONENT_ROWS):
                self._record("opponents", run.self_play.figures())
        if passed_one_of(run.settings.evaluations):
            self._finite_weights()
            self._record("evaluation", run.evaluate())

    def _finish(self, status: str) -> None:
        """What follows the last checkpoint is undone by a resume, which keeps it exact."""
        for point in self.run.curve.remainder():
            self._record("episodes", point)
        if status == "out of time" and self.run.settings.evaluations:
            self._record("evaluation", self.run.evaluate())
            if self.run.best:
                self.run.best.write(self.folder / BEST)
        plot(self.folder, out=self.folder / CURVE)

    def _episodes_ended(self, envs: object, rows: Episodes) -> None:
        for point in self.run.curve.add(rows):
            self._record("episodes", point)

    def _record(self, kind: str, content: Mapping[str, Any]) -> None:
        seconds = round(perf_counter() - self.started, 3)
        row = {"kind": kind, "steps": self.run.env.steps, "seconds": seconds, **content}
        self.log.append(row)
        self._emit("zoo_run_metrics", row=row)

    def _checkpoint(self) -> None:
        self._save(self.log.sync())
        self._emit("zoo_run_checkpointed", steps=self.run.env.steps)

    def _save(self, log_size: int) -> None:
        began, last = perf_counter(), self._finite_weights()
        state = {**self.run.state_dict(), "log_size": log_size}
        archive.write(self.folder / CHECKPOINT, "checkpoint", state, self.run.needs_seal)
        self._saved_steps = self.run.env.steps
        last.write(self.folder / LAST)
        (self.run.best or last).write(self.folder / BEST)
        self._save_took = perf_counter() - began

    def _finite_weights(self) -> Weights:
        weights = self.run.weights()
        arrays: archive.Arrays = {}
        archive.pack(weights.state, arrays)
        for name, array in arrays.items():
            if np.isnan(array).any():
                raise self._diverged(f"{name} holds NaN")
        return weights

    def _diverged(self, cause: str) -> ZooError:
        return ZooError(
            f"Training diverged at step {self.run.env.steps:,}: {cause}. Lower the learning rate, "
            "or check the env for NaNs."
        )

    def _emit(self, hook: str, **arguments: Any) -> None:
        with self.run.aside():
            registry().call(hook, run=self.folder, **arguments)
