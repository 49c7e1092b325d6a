"""Runs a list of calls on several threads, with no Python in between.

A program is a list of stages that run in order. A stage is a list of tasks that may run at once,
and a task is a list of calls. The caller takes a stage's tasks from the front and helpers from the
back, so that a task's data tends to stay in one core's cache. A helper that is late or missing only
costs time. No result depends on which thread ran a task.

A call is a function's address and its arguments. The upper bits of an argument name a slot, whose
address is added to it. So a program can work on arrays that are new in each run, and on scratch
memory that belongs to the thread.
"""

from collections.abc import Sequence
from functools import partial
from time import perf_counter

import numpy as np
from numba import boolean, int64
from numpy.typing import NDArray

import zoo
from zoo import parallel
from zoo_compiled.machine.intrinsics import (
    IS_X86,
    call,
    compare_and_swap,
    increment,
    load,
    pause,
    peek,
    poke,
    store,
)
from zoo_compiled.machine.kernels import CACHE_LINE, aligned

Task = Sequence[Sequence[int]]
Stage = Sequence[Task]

# Work is counted in multiplications, of which a core does 30 to 100 in a nanosecond.
WORTH_A_TASK, WORTH_SHARING, WORTH_HELP, WORTH_WAKING = 100_000, 200_000, 1_500_000, 5_000_000
IDLE_SECONDS = 1e-3
IDLE_SPINS = 40_000 if IS_X86 else 2_000_000  # about a millisecond, after which a helper sleeps
FEW_SPINS = IDLE_SPINS // 10  # or after this, once it has been dismissed
# Where the threads' shared words lie on their board, in bytes. Each has a cache line to itself.
UNCLAIMED, DONE, TABLE, DISMISSED, BOARD_BYTES = 0, 128, 256, 384, 512
FRONT = 2**32  # the unclaimed tasks are one word: FRONT * the first + the end

SLOT = 2**52  # an argument is SLOT * its slot + its offset
ABSOLUTE, SCRATCH, FIRST_FREE_SLOT = range(3)
# The words at the head of a program's table. A row of three for each task follows.
TASKS, SLOTS, ADDRESSES, ADVANCES, REPEATS, WORKSPACES, WORKSPACE_BYTES, OWN_BYTES, ROWS = range(9)


class Helpers:
    """The threads that help with programs. They stay in compiled code, so they need no GIL."""

    def __init__(self) -> None:
        self._memory = aligned(BOARD_BYTES)
        self.board: int = self._memory.ctypes.data
        self.last: Program | None = None
        self.last_end = 0.0
        self._awake: set[int] = set()
        self.most = 0  # that have been awake
        _run.compile((int64, int64, boolean))  # type: ignore[attr-defined]
        _help.compile((int64, int64))  # type: ignore[attr-defined]

    def wake(self, count: int) -> None:
        """Let that many helpers wait for tasks. Thread 0 is the caller."""
        for thread in range(1, count + 1):
            if thread not in self._awake:
                self._awake.add(thread)
                self.most = max(self.most, thread)
                parallel.submit(partial(self._help, thread))

    def _help(self, thread: int) -> None:
        _help(self.board, thread)
        self._awake.remove(thread)


class Program:
    def __init__(
        self,
        stages: Sequence[Stage],
        helpers: Helpers,
        work: int,
        addresses: NDArray[np.int64],
        scratch_bytes: int = 0,
    ) -> None:
        """`addresses` has a word for each slot, which the owner sets before each run."""
        self._helpers, self._work, self._addresses = helpers, work, addresses
        self.is_followed_soon = True  # by another program, as it was the last time
        self._width = max(map(len, stages), default=1)
        words: list[int] = []
        rows, longest = list[tuple[int, int, int]](), 0
        for stage in stages:
            stage_end = len(rows) + len(stage)
            for task in stage:
                first = len(words)
                for each in task:
                    words += len(each), *each
                    longest = max(longest, len(each))
                rows.append((stage_end, first, len(words)))
        self._words = np.array(words, np.int64)
        self._advances = np.zeros_like(addresses)
        start = self._words.ctypes.data
        self._table = np.zeros(ROWS + 3 * len(rows), np.int64)
        self._table[ROWS:] = (np.reshape(rows, (-1, 3)) * (1, 8, 8) + (0, start, start)).ravel()
        pointers = addresses.ctypes.data, self._advances.ctypes.data
        self._table[:WORKSPACES] = len(rows), len(addresses), *pointers, 1
        # A thread's workspace has its copy of the addresses, a call's arguments and the scratch.
        self._table[OWN_BYTES] = own = _rounded(8 * (len(addresses) + longest))
        self._table[WORKSPACE_BYTES] = own + _rounded(scratch_bytes)
        self._table_address: int = self._table.ctypes.data
        self._make_room(1)

    def repeat(self, count: int, advances: Sequence[int]) -> None:
        """Let each task run `count` times over, with each slot advancing by that many bytes."""
        self._table[REPEATS], self._advances[FIRST_FREE_SLOT:] = count, advances
        self._work *= count

    def run(self) -> None:
        helpers = self._helpers
        if self._width == 1 or (threads := parallel.threads()) == 1:
            _run(0, self._table_address, False)
            return
        began = perf_counter()
        is_soon = began - helpers.last_end < IDLE_SECONDS
        if helpers.last:
            helpers.last.is_followed_soon = is_soon
        # Waking a helper costs more than a small program gains, unless it then stays awake.
        if self._work >= (WORTH_HELP if is_soon else WORTH_WAKING):
            helpers.wake(min(threads, self._width) - 1)
        if helpers.most >= self._threads:
            self._make_room(helpers.most + 1)
        # A helper that waited in vain would keep a core from the envs' own threads or workers.
        _run(helpers.board, self._table_address, not self.is_followed_soon)
        helpers.last, helpers.last_end = self, perf_counter()

    def _make_room(self, threads: int) -> None:
        self._threads = threads
        self._workspaces = aligned(threads * int(self._table[WORKSPACE_BYTES]))
        self._table[WORKSPACES] = self._workspaces.ctypes.data


def _rounded(size: int) -> int:
    return size + -size % (2 * CACHE_LINE)


@zoo.compiled(nogil=True, _nrt=False)
def _run(board: int, table: int, dismisses: bool) -> None:
    """Run the program whose tasks are in `table`, and offer them on the `board` unless it is 0."""
    first = 0
    if board and load(board + DISMISSED):
        store(board + DISMISSED, 0)
    while first < peek(table, TASKS):
        end = peek(table, ROWS + 3 * first)
        if not board or end - first == 1:
            for index in range(first, end):
                _run_task(table, index, 0)
        else:
            store(board + TABLE, table)
            store(board + DONE, first - end)  # which counts up to 0
            store(board + UNCLAIMED, FRONT * first + end)
            while load(board + DONE):
                _take_a_task(board, 0)
        first = end
    if dismisses:
        store(board + DISMISSED, 1)


@zoo.compiled(nogil=True, _nrt=False)
def _help(board: int, thread: int) -> None:
    idle = 0
    while idle < (FEW_SPINS if load(board + DISMISSED) else IDLE_SPINS):
        idle = 0 if _take_a_task(board, thread) else idle + 1


@zoo.compiled(inline="always")
def _take_a_task(board: int, thread: int) -> bool:
    unclaimed = load(board + UNCLAIMED)
    first, end = unclaimed // FRONT, unclaimed % FRONT
    left = unclaimed - 1 if thread else unclaimed + FRONT
    if first == end or not compare_and_swap(board + UNCLAIMED, unclaimed, left):
        pause()
        return False
    # The program cannot change now until this task is done.
    _run_task(load(board + TABLE), end - 1 if thread else first, thread)
    increment(board + DONE)
    return True


@zoo.compiled(_nrt=False)
def _run_task(table: int, index: int, thread: int) -> None:
    """A task's row holds where its stage ends, and the range of its calls."""
    slots, row = peek(table, SLOTS), ROWS + 3 * index
    addresses = peek(table, WORKSPACES) + thread * peek(table, WORKSPACE_BYTES)
    arguments = addresses + 8 * slots
    for slot in range(FIRST_FREE_SLOT, slots):
        poke(addresses, slot, peek(peek(table, ADDRESSES), slot))
    poke(addresses, SCRATCH, addresses + peek(table, OWN_BYTES))
    for _ in range(peek(table, REPEATS)):
        words = peek(table, row + 1)
        while words < peek(table, row + 2):
            count = peek(words, 0)
            for place in range(count - 1):
                word = peek(words, place + 2)
                poke(arguments, place, peek(addresses, word // SLOT) + word % SLOT)
            call(peek(words, 1), arguments)
            words += 8 * (count + 1)
        for slot in range(FIRST_FREE_SLOT, slots):
            poke(addresses, slot, peek(addresses, slot) + peek(peek(table, ADVANCES), slot))
