"""Replays recorded kernel calls on several threads, with no Python in between.

A program is a list of stages that run in order. A stage is a list of tasks that may run at once,
and a task is a list of calls. The caller takes a stage's tasks from the front and helpers from the
back, so that a task's data tends to stay in one core's cache. A helper that is late or missing only
costs time. No result depends on which thread ran a task.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from itertools import pairwise

import numpy as np
from numba import int64

import zoo
from zoo import parallel
from zoo_compiled.intrinsics import IS_X86, call, compare_and_swap, increment, load, pause, store
from zoo_compiled.kernels import Call

Task = Iterable[Call]
Stage = Sequence[Task]

# Work is counted in multiplications. These take about 3, 5 and 100 microseconds.
WORTH_A_TASK, WORTH_SHARING, WORTH_WAKING = 100_000, 200_000, 5_000_000
SHARD_ROWS, MAX_SHARDS = 128, 16
IDLE_SPINS = 40_000 if IS_X86 else 2_000_000  # about a millisecond, after which a helper sleeps
# Where the threads' shared words lie on their board, in bytes. Each has a cache line to itself.
UNCLAIMED, DONE, TABLE, BOARD_BYTES = 0, 128, 256, 384
FRONT = 2**32  # the unclaimed tasks are one word: FRONT * the first + the end


def shards(rows: int, work_per_row: int, most: int = MAX_SHARDS) -> list[slice]:
    """Cut rows into a power of two of parts. It depends on the work alone, never on the threads."""
    limit = min(max(rows // SHARD_ROWS, 2), rows * work_per_row // WORTH_A_TASK, rows, most)
    count = 1 << (max(limit, 1).bit_length() - 1)
    return [slice(*ends) for ends in pairwise(rows * index // count for index in range(count + 1))]


class Helpers:
    """The threads that help with programs. They stay in compiled code, so they need no GIL."""

    def __init__(self) -> None:
        self._memory = np.zeros(BOARD_BYTES, np.uint8)
        self.board: int = self._memory.ctypes.data
        self._running: list[Future[None]] = []
        self.started: Program | None = None  # which keeps its arrays alive
        for function, count in (_run, 2), (_offer, 3), (_finish, 1), (_help, 1):
            function.compile((int64,) * count)  # type: ignore[union-attr]

    def wake(self, count: int) -> None:
        self._running = [helper for helper in self._running if not helper.done()]
        for _ in range(count - len(self._running)):
            self._running.append(parallel.submit(self._help))

    def finish(self) -> None:
        """Complete the program that was started, if any."""
        if self.started:
            _finish(self.board)
            self.started = None

    def _help(self) -> None:
        _help(self.board)


class Program:
    def __init__(self, stages: Iterable[Stage], helpers: Helpers, work: int) -> None:
        """Record the calls. `work` is roughly how many multiplications they take."""
        self._helpers, self._work = helpers, work
        self._calls: list[Call] = []  # which keep their arrays alive
        self._width = 1
        tasks: list[tuple[int, int, int]] = []
        for stage in stages:
            self._width, stage_end = max(self._width, len(stage)), len(tasks) + len(stage)
            for task in stage:
                first = len(self._calls)
                self._calls += task
                tasks.append((stage_end, first, len(self._calls)))

        self._is_shared = self._width > 1 and work >= WORTH_SHARING
        self._words = np.array([word for each in self._calls for word in each.words], np.int64)
        starts = np.cumsum([0, *(len(each.words) for each in self._calls)])
        self._addresses = self._words.ctypes.data + 8 * starts
        base = self._addresses.ctypes.data
        rows = [(stage_end, base + 8 * first, base + 8 * end) for stage_end, first, end in tasks]
        self._table = np.array([len(rows), *np.ravel(rows)], np.int64)
        self._table_address: int = self._table.ctypes.data

    def run(self) -> None:
        self._helpers.finish()
        _run(self._board(), self._table_address)

    def start(self) -> None:
        """Leave a program of one stage to the helpers, until `finish` or the next program."""
        self._helpers.finish()
        if board := self._board():
            self._helpers.started = self
            _offer(board, self._table_address, 0)
        else:
            _run(0, self._table_address)

    def _board(self) -> int:
        """Return where to offer the tasks, or 0 if this thread runs them all."""
        if not self._is_shared or (threads := parallel.threads()) == 1:
            return 0
        if self._work >= WORTH_WAKING:
            self._helpers.wake(min(threads, self._width) - 1)
        return self._helpers.board


def run(*calls: Call) -> None:
    """Run calls once, on this thread."""
    Program([[calls]], Helpers(), work=0).run()


@zoo.compiled(nogil=True, _nrt=False)
def _run(board: int, table: int) -> None:
    """Run the program whose tasks are in `table`, and offer them on the `board` unless it is 0."""
    first = 0
    while first < load(table):
        end = load(table + 8 + 24 * first)
        if not board or end - first == 1:
            for index in range(first, end):
                _run_task(table, index)
        else:
            _offer(board, table, first)
            _finish(board)
        first = end


@zoo.compiled(nogil=True, _nrt=False)
def _offer(board: int, table: int, first: int) -> None:
    """Offer the stage that begins with that task. DONE counts up to 0."""
    end = load(table + 8 + 24 * first)
    store(board + TABLE, table)
    store(board + DONE, first - end)
    store(board + UNCLAIMED, FRONT * first + end)


@zoo.compiled(nogil=True, _nrt=False)
def _finish(board: int) -> None:
    while load(board + DONE):
        _take_a_task(board, True)


@zoo.compiled(nogil=True, _nrt=False)
def _help(board: int) -> None:
    idle = 0
    while idle < IDLE_SPINS:
        idle = 0 if _take_a_task(board, False) else idle + 1


@zoo.compiled(inline="always")
def _take_a_task(board: int, from_front: bool) -> bool:
    unclaimed = load(board + UNCLAIMED)
    first, end = unclaimed // FRONT, unclaimed % FRONT
    left = unclaimed + FRONT if from_front else unclaimed - 1
    if first == end or not compare_and_swap(board + UNCLAIMED, unclaimed, left):
        pause()
        return False
    # The program cannot change now until this task is done.
    _run_task(load(board + TABLE), first if from_front else end - 1)
    increment(board + DONE)
    return True


@zoo.compiled(inline="always")
def _run_task(table: int, index: int) -> None:
    """A task's row holds where its stage ends, and the range of its calls."""
    row = table + 8 + 24 * index
    for slot in range(load(row + 8), load(row + 16), 8):
        words = load(slot)
        call(load(words), words + 8)
