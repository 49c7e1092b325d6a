"""The threads that a run's work is shared among. Outside a run there is only the caller's.

Work must be cut into parts that do not depend on `threads()`. Results then do not either, so a run
can use fewer threads whenever that is faster, as it is beside another busy process.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

__all__ = ["each", "limit", "submit", "threads"]

Item = TypeVar("Item")
Result = TypeVar("Result")

WINDOW = 0.05  # seconds of iterations whose speed is measured together
LONGEST_WAIT = 32  # windows between two trials
CLEAR_GAIN = 0.95  # a trial has to take less than this fraction of the time


def cores() -> int:
    """Return how many cores may be used, within a container's limit and OMP_NUM_THREADS."""
    from joblib import cpu_count  # it is slow to import

    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(min(cpu_count(), int(limit)) if limit.isdecimal() and int(limit) else cpu_count())


class Threads:
    """Up to `limit` threads. Now and then it tries half or twice as many, and keeps the faster."""

    def __init__(self, limit: int, prepare: Callable[[], object]) -> None:
        """`prepare` is called in each new thread."""
        self.limit = self.count = self._chosen = limit
        self.pool = ThreadPoolExecutor(max(limit - 1, 1), "zoo", initializer=prepare)
        self._seconds, self._iterations, self._chosen_pace = 0.0, 0, 0.0
        self._wait = self._windows_left = 2
        self._tries_more = False

    def record(self, seconds: float) -> None:
        """Take note of how long an iteration took with `count` threads, which may then change."""
        self._seconds, self._iterations = self._seconds + seconds, self._iterations + 1
        if self.limit == 1 or self._seconds < WINDOW:
            return
        pace, self._seconds, self._iterations = self._seconds / self._iterations, 0.0, 0
        if self.count != self._chosen:
            self._end_trial(is_faster=pace < CLEAR_GAIN * self._chosen_pace)
            return
        has_slowed = self._chosen_pace and pace > 1.5 * self._chosen_pace
        self._chosen_pace, self._windows_left = pace, self._windows_left - 1
        if has_slowed or not self._windows_left:
            self._tries_more = self._chosen == 1 or (
                self._chosen < self.limit and not self._tries_more
            )
            self.count = (
                min(2 * self._chosen, self.limit) if self._tries_more else self._chosen // 2
            )

    def _end_trial(self, is_faster: bool) -> None:
        """A change is checked again soon, as noise may have caused it."""
        self._chosen = self.count = self.count if is_faster else self._chosen
        self._wait = self._windows_left = 2 if is_faster else min(4 * self._wait, LONGEST_WAIT)
        self._chosen_pace = 0.0


_current: ContextVar[Threads | None] = ContextVar("threads", default=None)


@contextmanager
def using(limit: int, prepare: Callable[[], object] = lambda: None) -> Iterator[None]:
    token = _current.set(current := Threads(limit, prepare))
    try:
        with current.pool:
            yield
    finally:
        _current.reset(token)


def record_iteration(seconds: float) -> None:
    if current := _current.get():
        current.record(seconds)


def limit() -> int:
    """Return how many cores the current run may use, or outside a run all of them."""
    current = _current.get()
    return current.limit if current else cores()


def threads() -> int:
    """Return how many threads are worth using now, the caller's included."""
    current = _current.get()
    return current.count if current else 1


def submit(function: Callable[[], Result]) -> Future[Result]:
    """Start `function` on another thread. There are `threads() - 1` of those."""
    current = _current.get()
    assert current
    return current.pool.submit(function)


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` of each item, in order. It gains only where it releases the GIL."""
    results: dict[int, Result] = {}
    unclaimed = iter(range(len(items)))

    def work() -> None:
        for index in unclaimed:
            results[index] = function(items[index])

    helpers = [submit(work) for _ in range(min(threads(), len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]
