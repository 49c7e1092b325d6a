"""The process that trains jobs, one after another.

Its messages are JSON. It gets a job request, or null to stop the current job, and sends events.
When its input ends, as it does if the driver is killed, it saves and exits.
"""

import _thread
import json
import logging
import signal
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from zoo.errors import StorageError, ZooError, one_line
from zoo.plugins.hookspecs import hookimpl
from zoo.plugins.imports import importing
from zoo.plugins.registry import DISTRIBUTION, Plugin, registry
from zoo.processes.child import Channel
from zoo.results.scores import Score, scored_env
from zoo.runs import resume, train
from zoo.storage.run_folder import CHECKPOINT


class Events(logging.Handler):
    """Sends a run's progress and log messages to the driver."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def send(self, kind: str, **content: Any) -> None:
        try:
            self._channel.send(json.dumps({"kind": kind, **content}).encode())
        except OSError:
            return  # the driver is gone, and the run still has to be saved

    def emit(self, record: logging.LogRecord) -> None:
        self.send("note", text=record.getMessage())

    @hookimpl
    def zoo_run_started(self, steps: int) -> None:
        self.send("saved", steps=steps)

    @hookimpl
    def zoo_run_checkpointed(self, steps: int) -> None:
        self.send("saved", steps=steps)

    @hookimpl
    def zoo_run_metrics(self, row: Mapping[str, Any]) -> None:
        if row["kind"] == "evaluation":
            self.send("evaluation", steps=row["steps"], metrics=row["metrics"])
        elif row["kind"] == "update":
            self.send("progress", steps=row["steps"])


def run_job(request: dict[str, Any]) -> None:
    folder, data = Path(request["out"]), request["data"] or None
    import_paths = [name for name in (request["agent"], request["env"]) if ":" in name]
    with importing([*request["imports"], *import_paths]):
        if (folder / CHECKPOINT).exists():
            device = request["settings"]["run"]["device"]
            result = resume(folder, env=request["env"], data=data, device=device, progress=False)
        else:
            result = train(**request, progress=False)
        with importing(result["weights_imports"]):
            env = scored_env(folder, request["settings"], request["env"])
            Score.of(folder, env, request["settings"]["run"]["seed"], result["steps"]).write(folder)


def listen(channel: Channel, requests: SimpleQueue[Any]) -> None:
    stop = threading.Event()

    def interrupt() -> None:
        if not stop.is_set():  # a second signal would cut the saving short
            stop.set()
            _thread.interrupt_main()

    with suppress(EOFError):
        while True:
            if (request := json.loads(channel.receive())) is None:
                interrupt()
            else:
                requests.put((request, stop := threading.Event()))
    interrupt()
    requests.put(None)


def serve(channel: Channel) -> None:
    events, requests, busy = Events(channel), SimpleQueue[Any](), threading.Event()

    def interrupted(number: int, frame: object) -> None:
        if busy.is_set():
            busy.clear()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupted)
    logger = logging.getLogger("zoo")
    logger.handlers, logger.propagate = [events], False
    registry().add(Plugin("worker", DISTRIBUTION, ""), lambda: events)
    threading.Thread(target=listen, args=[channel, requests], daemon=True).start()
    for request, stop in iter(requests.get, None):
        status, cause, storage_error = "stopped", "", False
        try:
            busy.set()
            if not stop.is_set():
                run_job(request)
                status = "finished"
            busy.clear()
        except KeyboardInterrupt:
            busy.clear()
        except Exception as error:
            busy.clear()
            status, storage_error = "failed", isinstance(error, StorageError)
            cause = str(error) if isinstance(error, ZooError) else one_line(error)
        events.send("end", status=status, error=cause, storage_error=storage_error)
