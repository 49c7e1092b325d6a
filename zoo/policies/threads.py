"""Limits torch to one thread while a policy plays."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def one_thread() -> Iterator[None]:
    """Use one thread. Torch's threads busy-wait, so on a loaded machine two are far slower."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # a scripted policy plays without it
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield
