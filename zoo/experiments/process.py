"""The driver's handle on a worker process."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import psutil

Event = dict[str, Any]
THREAD_POOLS = "OMP", "MKL", "OPENBLAS", "NUMBA"
EXIT_TIMEOUT = 5  # seconds that an idle worker gets to exit


def _new_process_group() -> dict[str, Any]:
    """Return Popen arguments that shield a worker from Ctrl-C. The driver forwards it once."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


class Process:
    """A local worker process. Only `close` blocks."""

    def __init__(self, threads: int, variables: Mapping[str, str] | None = None) -> None:
        limits = {f"{pool}_NUM_THREADS": str(threads) for pool in THREAD_POOLS}
        path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "zoo.experiments.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, **limits, **path, **(variables or {})},
            **_new_process_group(),
        )
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._busy = False
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self._child.stdout
        with self._child.stdout as lines:
            for line in lines:
                with suppress(ValueError):  # printed by an import, before the worker took over
                    self._events.put(json.loads(line))
        cause = f"Its process ended with code {self._child.wait()}."
        self._events.put({"kind": "end", "status": "died", "error": cause})

    def _send(self, message: Any) -> None:
        assert self._child.stdin
        with suppress(OSError):  # `poll` will report that it died
            self._child.stdin.write(json.dumps(message).encode() + b"\n")

    def begin(self, request: dict[str, Any]) -> None:
        self._busy = True
        self._send(request)

    def stop(self) -> None:
        """Ask the worker to save its run and end the job."""
        self._send(None)

    def poll(self) -> list[Event]:
        """Return the events since the last call, up to the end of the job."""
        events = []
        while self._busy and not self._events.empty():
            events.append(self._events.get())
            self._busy = events[-1]["kind"] != "end"
        return events

    def close(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()
        try:
            self._child.wait(0 if self._busy else EXIT_TIMEOUT)
        except subprocess.TimeoutExpired:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(self._child.pid)
                for each in [parent, *parent.children(recursive=True)]:
                    each.kill()
            self._child.wait()
