"""Defers Ctrl-C and SIGTERM until the run can be saved."""

import signal
import threading
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Raised after a signal has stopped one or more runs, and they have been saved."""

    def __init__(self, signal: int, result: dict[str, Any]) -> None:
        super().__init__(f"stopped and saved in {result.get('run') or result['out']}")
        self.signal, self.result = signal, result


class Stop:
    """While entered, Ctrl-C and SIGTERM only set `signal`. A second one interrupts at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._old_handlers: dict[int, Any] = {}

    def __enter__(self) -> "Stop":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._old_handlers[number] = signal.signal(number, self._handle)
        return self

    def _handle(self, number: int, frame: object) -> None:
        if self.signal is not None:
            raise KeyboardInterrupt
        self.signal = number

    def __exit__(self, *error: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)
