"""Breaks off work that would hold up a stop, such as a long rollout in a slow env."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Self

from zoo.training.signals import Stop

POLL = 0.1  # seconds


class Abandoned(BaseException):
    """Raised inside guarded work. It is no Exception, so that envs and agents let it pass."""


class Watchdog(Stop):
    """A `Stop` with a thread that interrupts guarded work, some time after a signal or a deadline.

    Only the main thread can be interrupted. In any other, the work ends at its next `check`.
    """

    def __init__(self, time_limit: float) -> None:
        super().__init__()
        self._deadline, self._signalled = monotonic() + time_limit, math.inf
        self._guarded: tuple[float, float] | None = None  # since when, and with what grace
        self._interrupting, self._done = False, threading.Event()
        self._abandoning = False
        self._thread = threading.Thread(target=self._watch, daemon=True)

    @contextmanager
    def guard(self, grace: float) -> Iterator[None]:
        """Raise `Abandoned` in here, once it has held up a stop for `grace` seconds."""
        try:
            self._guarded = monotonic(), grace
            yield
        finally:
            self._guarded, self._abandoning = None, False

    def check(self) -> None:
        """Raise `Abandoned` if it is due. This gets past an env that swallows every exception."""
        if self._abandoning or self._is_overdue():
            self._abandoning = False
            raise Abandoned

    def is_delaying(self, seconds: float) -> bool:
        """Return True if a stop is due, and the guarded work has gone on for that long."""
        guarded, now = self._guarded, monotonic()
        return bool(guarded and now > max(guarded[0] + seconds, self._stop_time()))

    def _stop_time(self) -> float:
        return min(self._deadline, self._signalled)

    def __enter__(self) -> Self:
        super().__enter__()
        if self._before:
            self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()
        super().__exit__(*error)

    def _is_overdue(self) -> bool:
        if (guarded := self._guarded) is None:
            return False
        since, grace = guarded
        return monotonic() > max(since, self._stop_time()) + grace

    def _watch(self) -> None:
        while not self._done.wait(POLL):
            if self._is_overdue() and not self._interrupting:
                self._interrupting = True
                # A real signal, as only that wakes an env that sleeps or waits for a worker.
                if kill := getattr(signal, "pthread_kill", None):
                    kill(threading.main_thread().ident, signal.SIGINT)
                else:
                    signal.raise_signal(signal.SIGINT)

    def _note(self, number: int, frame: object) -> None:
        if self._interrupting and number == signal.SIGINT:
            self._interrupting = False
            if self._is_overdue():
                # Tidying up is not interrupted again, unless the env swallowed this.
                self._guarded, self._abandoning = (monotonic(), 10 * POLL), True
                raise Abandoned
        else:
            super()._note(number, frame)
            self._signalled = monotonic()
