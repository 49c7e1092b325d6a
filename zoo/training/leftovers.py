"""Frees a finished run's buffers, which reference cycles in an agent would otherwise keep."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from zoo.terminal import is_command_line


@contextmanager
def freeing_memory() -> Iterator[None]:
    """Collect the block's garbage. Python counts objects and not bytes, so it seldom would."""
    is_frozen_here = not gc.get_freeze_count()
    if is_frozen_here:
        gc.freeze()  # looking through the older objects would take a tenth of a second or more
    try:
        yield
    finally:
        if not is_command_line():
            gc.collect()
            torch.cuda.empty_cache()
        if is_frozen_here:
            gc.unfreeze()
