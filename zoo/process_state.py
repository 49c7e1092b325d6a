"""Keeps zoo and its caller from changing each other's global generators and torch switches.

A process has only one set of them. So calls of zoo in several threads take turns, and each finds
them as it left them.
"""

import os
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic, process_time
from types import FrameType
from typing import Any

import numpy as np

Restore = Callable[[], None]

TURN = 0.05  # seconds for which a thread goes on while another one waits
STUCK = 2.0  # seconds for which the process is idle before a waiting thread loses its turn


class _ThreadState(threading.local):
    restore_caller: Restore | None = None  # set while this thread has the turn
    turn_ends = 0.0
    overtook: FrameType | None = None


_thread, _queue_changed = _ThreadState(), threading.Condition()
_queue: deque[int] = deque()  # of threads. The first has the turn.


@contextmanager
def preserved() -> Iterator[None]:
    """Let the block change the generators and switches, and put them back afterwards."""
    if _thread.restore_caller:
        restore = _capture()
        try:
            yield
        finally:
            restore()
        return
    try:
        _take_turn()
        yield
    finally:
        _end_turn()


@contextmanager
def as_caller() -> Iterator[None]:
    """Within `preserved`, run the block as if zoo had returned. Its changes are the caller's."""
    if not _thread.restore_caller:
        yield
        return
    restore = _capture()
    try:
        _end_turn()
        yield
    finally:
        _take_turn()
        restore()


def let_others_run() -> None:
    """Let any other thread that has called zoo take its turn. Long loops call this."""
    if len(_queue) > 1 and monotonic() > _thread.turn_ends:
        with as_caller():
            pass


def _take_turn() -> None:
    me = threading.get_ident()
    with _queue_changed:
        _queue.append(me)
        stuck = None
        while _queue[0] != me:
            # A thread that waits for this one, as for a helper that loads a policy, never ends.
            waiting_at, busy = _waiting_at(_queue[0]), process_time()
            if waiting_at and waiting_at in (stuck, _thread.overtook):
                _thread.overtook = waiting_at
                _queue.remove(me)
                _queue.appendleft(me)
            else:
                was_woken = _queue_changed.wait(STUCK)
                stuck = None if was_woken or process_time() - busy > STUCK / 10 else waiting_at
    _thread.restore_caller, _thread.turn_ends = _capture(), monotonic() + TURN


def _waiting_at(thread: int) -> FrameType | None:
    """Return the call in which a thread waits for another, if it does so outside this module."""
    frame = sys._current_frames().get(thread)
    if not (frame and frame.f_back and frame.f_globals is vars(threading)):
        return None
    return None if frame.f_back.f_globals is globals() else frame


def _forget_other_threads() -> None:
    global _queue_changed
    _queue_changed = threading.Condition()
    _queue.clear()
    if _thread.restore_caller:
        _queue.append(threading.get_ident())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def _end_turn() -> None:
    restore, _thread.restore_caller = _thread.restore_caller, None
    try:
        if restore:  # it is None if Ctrl-C ended the wait
            restore()
    finally:
        with _queue_changed:
            if (me := threading.get_ident()) in _queue:
                _queue.remove(me)
            _queue_changed.notify_all()


def _capture() -> Restore:
    python, numpy = random.getstate(), np.random.get_state(legacy=False)  # noqa: NPY002
    torch = sys.modules.get("torch")  # scripted policies play without it
    restore_torch = _capture_torch(torch) if torch else _unseed_torch

    def restore() -> None:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        restore_torch()

    return restore


def _capture_torch(torch: Any) -> Restore:
    generators = [torch.default_generator, *torch.cuda.default_generators]
    states = [generator.get_state() for generator in generators]
    cudnn = torch.backends.cudnn
    switches: list[tuple[Callable[[], object], Callable[[Any], object]]] = [
        (torch.get_num_threads, torch.set_num_threads),
        (torch.get_default_dtype, torch.set_default_dtype),
        (torch.is_grad_enabled, torch.set_grad_enabled),
        (flushes_denormals, torch.set_flush_denormal),
        *(
            (partial(getattr, cudnn, name), partial(setattr, cudnn, name))
            for name in ("deterministic", "benchmark")
        ),
    ]
    values = [read() for read, _ in switches]

    def restore() -> None:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        for (read, write), value in zip(switches, values, strict=True):
            if read() != value:
                write(value)

    return restore


def _unseed_torch() -> None:
    """If zoo was the first to import torch, leave its generator as random as a fresh import's."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def flushes_denormals() -> bool:
    """Return True if this thread rounds denormal floats to 0. torch has no getter for that."""
    return sys.float_info.min / 2 == 0
