"""Defers Ctrl-C, SIGTERM and SIGHUP until the run can be saved."""

import signal
import threading
from typing import Any

from zoo.terminal import TERMINATIONS


class Interrupted(KeyboardInterrupt):
    """Raised after a signal has stopped one or more runs, and they have been saved."""

    def __init__(self, signal: int, result: dict[str, Any]) -> None:
        super().__init__(f"stopped and saved in {result.get('run') or result['out']}")
        self.signal, self.result = signal, result


class Stop:
    """While entered, signals that end a process only set `signal`.

    A second Ctrl-C interrupts at once. A second SIGTERM does not: `timeout` sends two, and a sweep
    passes on one that its workers have got already.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self._had_ctrl_c = False
        self.is_forced = False  # by a second Ctrl-C
        self._old_handlers: dict[int, Any] = {}

    def __enter__(self) -> "Stop":
        if threading.current_thread() is threading.main_thread():
            ending = [each for each in TERMINATIONS if signal.getsignal(each) != signal.SIG_IGN]
            for number in (signal.SIGINT, *ending):  # nohup, for one, has SIGHUP ignored
                self._old_handlers[number] = signal.signal(number, self._handle)
        return self

    def _handle(self, number: int, frame: object) -> None:
        if number == signal.SIGINT:
            if self._had_ctrl_c:
                self.is_forced = True
                raise KeyboardInterrupt
            self._had_ctrl_c = True
        self.signal = self.signal or number

    def __exit__(self, *error: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)
