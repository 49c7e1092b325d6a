"""The driver's handle on a worker process."""

import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from zoo.processes import ChildProcess

Event = dict[str, Any]
THREAD_POOLS = "OMP", "MKL", "OPENBLAS", "NUMBA"


class LocalWorker:
    """A worker process on this machine. Only `close` blocks."""

    def __init__(self, threads: int, variables: Mapping[str, str] | None = None) -> None:
        limits = {f"{pool}_NUM_THREADS": str(threads) for pool in THREAD_POOLS}
        self._child = ChildProcess("zoo.experiments.worker", {**limits, **(variables or {})})
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._busy = False
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with suppress(EOFError, ValueError):  # the latter, if `close` came first
            while True:
                self._events.put(json.loads(self._child.receive()))
        cause = f"Its process ended with code {self._child.exit_code()}."
        self._events.put({"kind": "end", "status": "died", "error": cause})

    def begin(self, request: dict[str, Any]) -> None:
        self._busy = True
        self._child.send(json.dumps(request).encode())

    def stop(self) -> None:
        """Ask the worker to save its run and end the job."""
        self._child.send(b"null")

    def poll(self) -> list[Event]:
        """Return the events since the last call, up to the end of the job."""
        events = []
        while self._busy and not self._events.empty():
            events.append(self._events.get())
            self._busy = events[-1]["kind"] != "end"
        return events

    def close(self) -> None:
        self._child.close(self._busy)
