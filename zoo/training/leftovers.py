"""Frees a finished run's buffers, which reference cycles in an agent would otherwise keep."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from zoo.terminal import is_command_line

WORTH_COLLECTING = 32e6  # bytes. A collection takes a tenth of a second, or more.

_grown = 0  # in all runs since the last collection


@contextmanager
def freeing_memory() -> Iterator[None]:
    """Collect garbage afterwards. Python counts objects and not bytes, so it seldom would."""
    global _grown
    before = _bytes_in_use()
    try:
        yield
    finally:
        _grown += max(_bytes_in_use() - before, 0)
        if _grown > WORTH_COLLECTING and not is_command_line():
            gc.collect()
            torch.cuda.empty_cache()
            _grown = 0


def _bytes_in_use() -> int:
    on_gpus = 0
    if torch.cuda.is_initialized():
        on_gpus = sum(map(torch.cuda.memory_reserved, range(torch.cuda.device_count())))
    return int(psutil.Process().memory_info().rss + on_gpus)
