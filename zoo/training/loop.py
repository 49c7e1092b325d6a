"""Trains a run in its folder until its budget, score, time, callback or a signal ends it."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from zoo.envs.checks.contract import BrokenEnv
from zoo.envs.wrappers.monitor import Episodes, Monitor
from zoo.errors import StorageError, ZooError, one_line
from zoo.parallel import record_iteration
from zoo.plugins.imports import code_names, needed_imports
from zoo.plugins.registry import registry
from zoo.policies.weights import Weights
from zoo.process_state import as_caller, let_others_run
from zoo.storage import archive
from zoo.storage.metrics_log import MetricsLog, cut_back
from zoo.storage.run_folder import BEST, CHECKPOINT, CONFIG, LAST, prepare
from zoo.training import eval_env
from zoo.training.callbacks import Callback, Row, call_back, takes_run
from zoo.training.live import LiveRun
from zoo.training.progress import Progress
from zoo.training.run import Run
from zoo.training.signals import Interrupted
from zoo.training.watchdog import Abandoned, Watchdog

UPDATE_ROWS = 200  # how many iterations of a run have their losses logged
OPPONENT_ROWS = 50
SAVE_RATIO = 50  # training goes on for at least this many times as long as the last save took
GRACE = 2.0  # seconds for which an iteration, an evaluation or the closing score may delay a stop
SLOW = 0.5  # an iteration that takes more seconds than this counts as slow

log = logging.getLogger("zoo")


class Loop:
    """The training loop. Only checkpoints depend on time, so all else repeats exactly."""

    def __init__(
        self, run: Run, folder: Path, log_size: int, callback: Callback | None = None
    ) -> None:
        self.run, self.folder = run, folder
        self._callback, self._is_told_to_stop = callback, False
        self._live = [LiveRun(run, folder)] if takes_run(callback) else []
        self._waiting_rows: list[Row] = []  # for a callback that may not see the run in mid-step
        self.on_row: Callable[[Row], None] = lambda row: None
        self.on_steps: Callable[[int], None] = lambda before: None  # it gets -1 at the start
        self.started = perf_counter() - run.seconds
        self._iteration_seconds = self._evaluation_seconds = 0.0
        self._is_iterating = self._has_abandoned = False
        self._evaluated_at: int | None = None
        prepare(folder)
        # The checkpoint comes first: a folder with anything else in it can always be resumed.
        self._save(cut_back(folder, log_size))
        run.config.write(folder / CONFIG)
        self.log = MetricsLog(folder)
        for role, env in run.envs.items():
            if isinstance(env, Monitor):
                env.on_episodes = partial(self._episodes_ended, role)

    def train(
        self, time_limit: float | None, progress: Progress, on_end: Callable[[Path], object]
    ) -> dict[str, Any]:
        """Train and return the result. `on_end` is called with the folder once all is logged."""
        run, result = self.run, {"status": "failed"}
        self._emit("zoo_run_started", config=run.config.tables(), steps=run.steps)
        try:
            with Watchdog(time_limit) as self._watchdog:
                run.selection.on_step = self._watchdog.check
                run.on_step.append(self._watchdog.check)
                # With snapshots, a short rollout would spoil an exact resume.
                for env in (env for env in run.monitors if not env.has_snapshots):
                    env.must_stop = partial(self._must_stop, env)
                ended = self._train_and_score(time_limit, progress)
                on_end(self.folder)
                result = ended
        except Exception as error:
            steps = self._saved["steps"]
            error.add_note(f"{self.folder} keeps its checkpoint from step {steps:,}.")
            raise
        finally:
            self._emit("zoo_run_ended", status=result["status"])
        if self._watchdog.signal is not None:
            raise Interrupted(self._watchdog.signal, result)
        return result

    def _must_stop(self, env: Monitor) -> bool:
        env.was_hurried = env.was_hurried or self._watchdog.is_delaying(SLOW)
        return env.was_hurried

    def _train_and_score(self, time_limit: float | None, progress: Progress) -> dict[str, Any]:
        try:
            with closing(self.log):
                with progress, self._saving_after_a_fault():
                    status = self._iterate_until(time_limit, progress)
                    self._checkpoint()
                score = self._finish(status)
            return self._result(status, self._summary(), score)
        except Abandoned:  # halfway through an iteration, where the agent cannot be saved
            log.warning(
                "An iteration was too slow to wait for, so the run is back at its checkpoint from "
                "step %s. Fewer run.envs or agent.n_steps make iterations shorter.",
                f"{self._saved['steps']:,}",
            )
        except Exception as error:
            if self._watchdog.signal is None or isinstance(error, StorageError):
                raise
            log.warning(  # the signal may have reached a simulator, or closed the terminal
                "After the signal came an error (%s). The run is saved at step %s.",
                one_line(error),
                f"{self._saved['steps']:,}",
            )
        cut_back(self.folder, self._saved_log_size)
        return self._result(self._stopped_status(), self._saved, None)

    @contextmanager
    def _saving_after_a_fault(self) -> Iterator[None]:
        """Save if the env breaks, or anything fails after a signal, while the agent is intact."""
        try:
            try:
                yield
            except KeyboardInterrupt as error:  # an AsyncVectorEnv passes on that of its processes
                if self._watchdog.is_forced or not self._watchdog.signal:
                    raise
                raise ChildProcessError("the signal ended the env's own processes") from error
        except Exception as error:
            if not (isinstance(error, BrokenEnv) or self._watchdog.signal):
                raise
            failed = [env for env in self.run.monitors if env.has_failed]
            if not self._is_iterating:
                self._checkpoint()
            elif failed:  # nothing bad reached the agent
                if failed[0].has_snapshots:  # resuming plays the same steps again
                    self._write_weights(self._finite_weights())
                else:
                    self._checkpoint()
            raise

    def _stopped_status(self) -> str:
        return "out of time" if self._watchdog.signal is None else "interrupted"

    def _iterate_until(self, time_limit: float | None, progress: Progress) -> str:
        run = self.run
        self._saved_at = began = perf_counter()
        self.started = began - run.seconds
        if not run.steps:
            self._stepped_from(-1)
        while run.steps < run.settings.steps or run.selection.due:
            if run.selection.has_reached_goal:
                break
            if self._is_told_to_stop:
                return "stopped"
            if self._watchdog.signal is not None or self._is_out_of_time(began, time_limit):
                return self._stopped_status()
            if not run.selection.due:
                if self._is_checkpoint_due():
                    self._checkpoint()
                self._iterate()
            if run.selection.due:
                try:
                    self._evaluate(is_last=run.steps >= run.settings.steps)
                except Abandoned:  # which may leave borrowed envs halfway through a step
                    self._has_abandoned = True
            run.seconds = perf_counter() - self.started
            progress.update()
            let_others_run()
        return "finished"

    def _is_out_of_time(self, began: float, time_limit: float | None) -> bool:
        if not time_limit:
            return False
        # Time is reserved for the last evaluation, the play-off and the closing score.
        reserved = min(3 * self._evaluation_seconds, time_limit / 4)
        return perf_counter() + self._iteration_seconds + reserved >= began + time_limit

    def _is_checkpoint_due(self) -> bool:
        every = self.run.settings.checkpoint_every
        if self._iteration_seconds > SLOW:  # so that the next one can be abandoned at little cost
            every = min(every, SLOW)
        unsaved = perf_counter() - self._saved_at
        return not every or unsaved >= max(every, SAVE_RATIO * self._save_seconds)

    def _iterate(self) -> None:
        run, before, budget = self.run, self.run.steps, self.run.settings.steps
        began = perf_counter()
        # Abandoning loses the time since the last checkpoint, so it is worth waiting that long.
        with self._watchdog.guard(max(GRACE, began - self._saved_at)):
            self._is_iterating = True
            metrics = {k: float(v) for k, v in run.iterate(before / budget).items()}
        self._iteration_seconds = perf_counter() - began
        record_iteration(self._iteration_seconds)
        if run.steps == before:
            raise ZooError(f"{run.config.about.agent}.iterate took no step in `setup.env`.")
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise self._diverged(f"{name} is {value}")

        def crossed_mark(marks: int) -> bool:
            return min(run.steps, budget) * marks // budget > before * marks // budget

        run.unlogged |= metrics  # a delayed actor reports in some iterations only
        if crossed_mark(UPDATE_ROWS):
            self._record("update", {"metrics": run.unlogged})
            run.unlogged = {}
        if run.self_play:
            run.self_play.consider_copy(before, run.steps, self._finite_weights)
            if crossed_mark(OPPONENT_ROWS):
                self._record("opponents", run.self_play.metrics())
        run.selection.due = crossed_mark(run.settings.evaluations)
        self._is_iterating = False
        self._stepped_from(before)
        self._write_waiting_rows()

    def _stepped_from(self, before: int) -> None:
        if self.run.settings.keep_every or self.run.settings.video_every:
            with suppress(Abandoned), self._watchdog.guard(GRACE):
                self.on_steps(before)

    def _evaluate(self, is_last: bool) -> None:
        run, began, weights = self.run, perf_counter(), self._finite_weights()
        # Before any episode has ended, each is at least as long as the run so far.
        length = run.curve.latest().get("steps", max(run.steps / run.settings.envs, 1))
        episodes = run.selection.episodes_to_play(run.steps, length, is_last)
        if not (episodes and (is_last or run.can_evaluate)):
            run.selection.due = False
            return
        with run.evaluating(), self._watchdog.guard(GRACE):
            evaluation = run.selection.evaluate(run.player(), weights, episodes)
        row = run.selection.keep_if_best(weights, evaluation)
        self._record("evaluation", deepcopy(row) | self._which_env())  # a callback may change it
        self._evaluation_seconds, self._evaluated_at = perf_counter() - began, run.steps

    def _finish(self, status: str) -> dict[str, Any] | None:
        """Return the closing score. Resuming discards these rows, which keeps it exact."""
        run, selection = self.run, self.run.selection
        for point in run.curve.remainder():
            self._record("episodes", point)
        if status == "interrupted" or not run.settings.evaluations or self._has_abandoned:
            return None
        assert run.eval_description
        steps = run.steps if status == "finished" else 0
        try:
            if status != "finished" and self._evaluated_at != run.steps:
                self._evaluate(is_last=True)
            last = selection.with_mode(self._finite_weights())
            with run.evaluating(), self._watchdog.guard(GRACE):
                selection.play_off(last, steps)
            with run.keeping_rng(), self._watchdog.guard(GRACE):
                run.end_lending()
                score = selection.score(selection.best or last, run.eval_description, steps)
        except Abandoned:
            return None
        finally:
            self._write_weights(self._finite_weights())
        self._record(
            "score", {"seconds": round(run.seconds, 3), **_as_row(score), **self._which_env()}
        )
        return score | {"env": run.eval_description.name, **self._which_env()}

    def _which_env(self) -> Row:
        own = eval_env.summary(dict(self.run.settings))
        return {"eval_env": own} if own else {}

    def _why_no_score(self) -> str:
        if not self.run.settings.evaluations:
            return "run.evaluations is 0"
        if self._watchdog.signal is not None:
            return "a signal stopped the run"
        return f"its episodes would not have ended within {GRACE:g} s of the time limit"

    def _summary(self) -> dict[str, Any]:
        run, best = self.run, self.run.selection.best
        return {
            "steps": run.steps,
            "seconds": run.seconds,
            "steps_per_second": run.steps / run.seconds if run.seconds else 0.0,
            "best": {"steps": best.steps} if best else None,
            "monitored": run.selection.monitored,
            "last_evaluation": run.selection.latest,
        }

    def _result(
        self, status: str, summary: dict[str, Any], score: dict[str, Any] | None
    ) -> dict[str, Any]:
        about, best, kind = self.run.config.about, summary["best"], self.run.agent.policy.kind
        # The evaluation that picked the best weights is biased upwards, so it is not reported.
        metrics = _as_row(score)["metrics"] if score else {}
        config = self.run.config
        of_run = code_names(config.env, config.agent, dict(config.run))
        of_weights = code_names(config.env, self.run.agent.policy.config)
        return {
            "run": str(self.folder),
            "agent": about.agent,
            "env": about.env,
            "eval_env": eval_env.summary(dict(self.run.settings)),
            "game": str(game)
            if (game := self.run.description and self.run.description.game)
            else None,
            "status": status,
            "backend": self.run.backend,
            "why_torch": self.run.why_torch,
            "workers": self.run.workers.count,
            **summary,
            "best": best | {"metrics": metrics} if best else None,
            "score": score,
            "why_no_score": None if score else self._why_no_score(),
            "can_draw": bool(self.run.description and self.run.description.can_draw),
            "imports": needed_imports([about.agent, about.env, kind, *of_run]),
            "weights_imports": needed_imports([kind, *of_weights], typed=about.env),
        }

    def _episodes_ended(self, role: str, envs: object, rows: Episodes) -> None:
        for point in self.run.curve.add(self.run.curve_rows(role, rows), self.run.steps):
            self._record("episodes", point)

    def _record(self, kind: str, content: Mapping[str, Any]) -> None:
        seconds = round(perf_counter() - self.started, 3)
        row = {"kind": kind, "steps": self.run.steps, "seconds": seconds, **content}
        self._waiting_rows.append(row)
        if not (self._live and self._is_iterating):
            self._write_waiting_rows()

    def _write_waiting_rows(self, calls_back: bool = True) -> None:
        while self._waiting_rows:
            row = self._waiting_rows.pop(0)
            if self._callback and calls_back:
                with as_caller():
                    row, goes_on = call_back(self._callback, row, *self._live)
                archive.pack(self.run.callback_state, {}, "run.state")  # sooner than a checkpoint
                self._is_told_to_stop |= not goes_on
            self.log.append(row)
            self.on_row(row)
            self._emit("zoo_run_metrics", row=row)

    def _checkpoint(self) -> None:
        self._write_waiting_rows(calls_back=False)  # there are some only after a fault
        self._save(self.log.sync())
        self._emit("zoo_run_checkpointed", steps=self.run.steps)

    def _save(self, log_size: int) -> None:
        began, last = perf_counter(), self._finite_weights()
        state = {**self.run.state_dict(), "log_size": log_size}
        archive.write(self.folder / CHECKPOINT, "checkpoint", state, self.run.needs_seal)
        self._saved, self._saved_log_size = self._summary(), log_size
        self._write_weights(last)
        self._saved_at = perf_counter()
        self._save_seconds = self._saved_at - began

    def _write_weights(self, last: Weights) -> None:
        last = self.run.selection.with_mode(last)
        last.write(self.folder / LAST)
        (self.run.selection.best or last).write(self.folder / BEST)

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
            f"Training diverged at step {self.run.steps:,}: {cause}. Lower the learning rate, "
            "or scale down the env's rewards and observations."
        )

    def _emit(self, hook: str, **arguments: Any) -> None:
        with self.run.keeping_rng():
            registry().call(hook, run=self.folder, **arguments)


def _as_row(score: Mapping[str, Any]) -> dict[str, Any]:
    metrics = {name: stats for name, stats in score["metrics"].items() if stats["count"]}
    return {
        "weights_steps": score["steps"],
        **{key: score[key] for key in ("episodes", "deterministic", "cut")},
        "metrics": {name: stats["mean"] for name, stats in metrics.items()},
        "ci95": {name: stats["ci95"] for name, stats in metrics.items()},
    }
