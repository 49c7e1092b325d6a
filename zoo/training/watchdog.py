"""Interrupts work that would delay a stop, such as a long rollout in a slow env."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Self

from zoo.training.signals import Stop

POLL = 0.1  # seconds


class Abandoned(BaseException):
    """Raised inside guarded work. It is not an Exception, so envs and agents do not catch it."""


class Watchdog(Stop):
    """A `Stop` with a thread that interrupts guarded work, some time after a signal or a deadline.

    Only the main thread can be interrupted. In any other, the work ends at its next `check`.
    """

    def __init__(self, time_limit: float | None) -> None:
        super().__init__()
        self._stop_at = monotonic() + time_limit if time_limit else None
        self._guarded: tuple[float, float] | None = None  # start time and grace period
        self._interrupting, self._done = False, threading.Event()
        self._abandoning = False
        self._thread = threading.Thread(target=self._watch, daemon=True)

    @contextmanager
    def guard(self, grace: float) -> Iterator[None]:
        """Raise `Abandoned` inside the block once it has delayed a stop by `grace` seconds."""
        try:
            self._guarded = monotonic(), grace
            yield
        finally:
            self._guarded, self._abandoning = None, False

    def check(self) -> None:
        """Raise `Abandoned` if it is due, even if the env swallowed an earlier one."""
        if self._abandoning or self._is_overdue():
            self._abandoning = False
            raise Abandoned

    def is_delaying(self, seconds: float) -> bool:
        """Return True if a stop is due, and the guarded work has gone on for that long."""
        guarded, stop_at = self._guarded, self._stop_at
        return bool(guarded and stop_at and monotonic() > max(guarded[0] + seconds, stop_at))

    def __enter__(self) -> Self:
        super().__enter__()
        if self._old_handlers:
            self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()
        super().__exit__(*error)

    def _is_overdue(self) -> bool:
        if (guarded := self._guarded) is None or self._stop_at is None:
            return False
        since, grace = guarded
        return monotonic() > max(since, self._stop_at) + grace

    def _watch(self) -> None:
        while not self._done.wait(POLL):
            if self._is_overdue() and not self._interrupting:
                self._interrupting = True
                # A real signal, as only that wakes an env that sleeps or waits for a worker.
                if kill := getattr(signal, "pthread_kill", None):
                    kill(threading.main_thread().ident, signal.SIGINT)
                else:
                    signal.raise_signal(signal.SIGINT)

    def _handle(self, number: int, frame: object) -> None:
        if self._interrupting and number == signal.SIGINT:
            self._interrupting = False
            if self._is_overdue():
                # Clean-up gets a new grace period, which only ends if the env swallows this.
                self._guarded, self._abandoning = (monotonic(), 10 * POLL), True
                raise Abandoned
        else:
            super()._handle(number, frame)
            if self._stop_at is None or monotonic() < self._stop_at:
                self._stop_at = monotonic()
