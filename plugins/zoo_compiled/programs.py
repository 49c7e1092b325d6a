"""Replays recorded kernel calls on several threads, with no Python in between.

A program is a list of stages that run in order. A stage is a list of tasks that may run at once,
and a task is a list of calls. Each thread takes the next task that is left, so a thread that is
late or missing only costs time. No result depends on which thread ran a task.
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

# Work is counted in multiplications. These take about 5, 10 and 100 microseconds.
WORTH_A_TASK, WORTH_SHARING, WORTH_WAKING = 200_000, 400_000, 5_000_000
SHARD_ROWS, MAX_SHARDS = 128, 16
IDLE_SPINS = 40_000 if IS_X86 else 2_000_000  # about a millisecond, after which a helper sleeps
# Where the threads' shared words lie on their board, in bytes. Each has a cache line to itself.
UNCLAIMED, DONE, TABLE, BOARD_BYTES = 0, 128, 256, 384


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
        for function, arguments in (_run, (int64, int64)), (_help, (int64,)):
            function.compile(arguments)  # type: ignore[union-attr]

    def wake(self, count: int) -> None:
        self._running = [helper for helper in self._running if not helper.done()]
        for _ in range(count - len(self._running)):
            self._running.append(parallel.submit(self._help))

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
            self._width, done_before = max(self._width, len(stage)), len(tasks)
            for task in stage:
                first = len(self._calls)
                self._calls += task
                tasks.append((done_before, first, len(self._calls)))

        self._is_shared = self._width > 1 and work >= WORTH_SHARING
        self._words = np.array([word for each in self._calls for word in each.words], np.int64)
        starts = np.cumsum([0, *(len(each.words) for each in self._calls)])
        self._addresses = self._words.ctypes.data + 8 * starts
        base = self._addresses.ctypes.data
        rows = [(needs, base + 8 * first, base + 8 * end) for needs, first, end in tasks]
        self._table = np.array([len(rows), *np.ravel(rows)], np.int64)
        self._table_address: int = self._table.ctypes.data

    def run(self) -> None:
        board = 0
        if self._is_shared and (threads := parallel.threads()) > 1:
            board = self._helpers.board
            if self._work >= WORTH_WAKING:
                self._helpers.wake(min(threads, self._width) - 1)
        _run(board, self._table_address)


def run(*calls: Call) -> None:
    """Run calls once, on this thread."""
    Program([[calls]], Helpers(), work=0).run()


@zoo.compiled(nogil=True, _nrt=False)
def _run(board: int, table: int) -> None:
    """Run the program whose tasks are in `table`, and offer them on the `board` unless it is 0."""
    count = load(table)
    if not board:
        for index in range(count):
            _run_task(table, index)
        return
    store(board + DONE, 0)
    store(board + TABLE, table)
    store(board + UNCLAIMED, count)
    while load(board + DONE) < count:
        _take_a_task(board)


@zoo.compiled(nogil=True, _nrt=False)
def _help(board: int) -> None:
    idle = 0
    while idle < IDLE_SPINS:
        idle = 0 if _take_a_task(board) else idle + 1


@zoo.compiled(inline="always")
def _take_a_task(board: int) -> bool:
    unclaimed = load(board + UNCLAIMED)
    if not unclaimed or not compare_and_swap(board + UNCLAIMED, unclaimed, unclaimed - 1):
        pause()
        return False
    table = load(board + TABLE)  # the program cannot change now until this task is done
    index = load(table) - unclaimed
    while load(board + DONE) < load(table + 8 + 24 * index):
        pause()
    _run_task(table, index)
    increment(board + DONE)
    return True


@zoo.compiled(inline="always")
def _run_task(table: int, index: int) -> None:
    """A task's row holds how many tasks precede its stage, and the range of its calls."""
    row = table + 8 + 24 * index
    for slot in range(load(row + 8), load(row + 16), 8):
        words = load(slot)
        call(load(words), words + 8)
