"""Ctrl-C and SIGTERM, which stop a run only where it can be saved."""

import signal
import threading
from typing import Any


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run or the runs, which are saved."""

    def __init__(self, signal: int, result: dict[str, Any]) -> None:
        super().__init__(f"stopped and saved in {result.get('run') or result['out']}")
        self.signal, self.result = signal, result


class Stop:
    """While entered, Ctrl-C and SIGTERM only set `signal`. A second one interrupts at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._before: dict[int, Any] = {}

    def __enter__(self) -> "Stop":
        if threading.current_thread() is threading.main_thread():
            self._before = {
                s: signal.signal(s, self._note) for s in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def _note(self, number: int, frame: object) -> None:
        if self.signal is not None:
            raise KeyboardInterrupt
        self.signal = number

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
