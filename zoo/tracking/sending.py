"""Passes a run's settings, rows and videos to its trackers, without ever waiting for them."""

import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from time import monotonic
from typing import Any

import cloudpickle

from zoo.plugins.registry import lookup
from zoo.processes import ChildProcess
from zoo.settings.sections import SECTIONS, dotted
from zoo.settings.withheld import withheld_in
from zoo.show.publishing import publishable
from zoo.storage.metrics_log import read_metrics
from zoo.storage.run_folder import TRACKERS, VIDEOS, by_steps
from zoo.tracking import serving
from zoo.training.run import Run

# Seconds that the trackers get to finish. A signal's sender may not wait for long.
PATIENCE, PATIENCE_AFTER_A_SIGNAL = 120, 10

log = logging.getLogger("zoo")


class Trackers:
    def __init__(self, run: Run, folder: Path) -> None:
        """Start those of run.trackers, and send what they lack of a run that is resuming."""
        self._links: list[_Link] = []
        if not run.settings.trackers:
            return
        about, public = run.config.about, publishable(run.config.model_dump(), run.env_config)
        settings = dotted({name: public[name] for name in SECTIONS})
        settings |= {f"about.{key}": public["about"][key] for key in ("agent", "env", "preset")}
        opponent = run.config.env.get("opponent")
        is_secret = opponent and withheld_in(settings.get("env.opponent"), "")
        self._secret = str(opponent) if is_secret else None
        title = (
            f"{about.agent} on {about.env}, seed {run.settings.seed}"  # a folder's name may tell
        )
        for name in run.settings.trackers:
            own = folder.absolute() / TRACKERS / name.replace(":", "-")
            self._links.append(_Link(name, title, settings, own))
        for row in read_metrics(folder):
            self.log(row)
        for steps, path in by_steps(folder / VIDEOS).items():
            if 0 < run.steps >= steps:
                self.log_video(path, steps)

    def log(self, row: Mapping[str, Any]) -> None:
        for link in self._links:
            metrics = {f"{row['kind']}/{self._public(k)}": v for k, v in row["metrics"].items()}
            link.queue.put((row["kind"], row["steps"], metrics))

    def _public(self, metric: str) -> str:
        measure, _, name = metric.partition("/")
        return f"{measure}/opponent" if name == self._secret else metric

    def log_video(self, path: Path, steps: int) -> None:
        for link in self._links:
            link.queue.put(("video", steps, path.absolute()))

    def finish(self, status: str) -> None:
        patience = PATIENCE_AFTER_A_SIGNAL if status == "interrupted" else PATIENCE
        deadline = monotonic() + patience
        for link in self._links:
            link.queue.put(status)
        for link in self._links:
            link.close(deadline)


class _Link:
    """A tracker's process, with a thread that writes to it and one that waits for its answer."""

    def __init__(self, name: str, title: str, settings: Mapping[str, Any], folder: Path) -> None:
        self._name, self._has_given_up = name, False
        self.queue: SimpleQueue[Any] = SimpleQueue()
        self._process = ChildProcess(serving.__name__)
        self.queue.put((lookup("tracker", name), title, settings, folder))
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        threading.Thread(target=self._write, daemon=True).start()

    def _write(self) -> None:
        with suppress(ValueError):  # the pipe has been closed
            while not isinstance(message := self.queue.get(), str):
                self._process.send(cloudpickle.dumps(message))
            self._process.send(cloudpickle.dumps(message))

    def _listen(self) -> None:
        try:
            cause = self._process.receive().decode()
        except (EOFError, OSError, ValueError):
            cause = "its process ended"
        if cause and not self._has_given_up:
            self._warn(cause)

    def _warn(self, cause: str) -> None:
        message = (
            "The tracker %s failed (%s). The run is unharmed, and `zoo resume` sends the rest."
        )
        log.warning(message, self._name, cause)

    def close(self, deadline: float) -> None:
        try:
            self._listener.join(max(deadline - monotonic(), 0))
        finally:
            if is_busy := self._listener.is_alive():
                self._has_given_up = True
                self._warn("it did not finish in time")
            self._process.close(is_busy)
