"""Refuses what would not fit in memory, before it is allocated."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from zoo.errors import ZooError
from zoo.storage import archive

RESERVE = 2e9  # bytes, for the system and the rest of the run
# A file's network may be built several times over, as a target and as an opponent.
COPIES, SPARE_PARAMETERS = 8, 2**22


def require_memory(needed: float, what: str, device: torch.device | str = "cpu") -> None:
    """Raise a `ZooError` that names `what`, unless the device can spare that many bytes."""
    if torch.device(device).type == "cuda":
        there, place = float(torch.cuda.mem_get_info(device)[1]), "the GPU"
    else:
        total = psutil.virtual_memory().total
        there, place = max(total - RESERVE, total / 2), "this machine"
    if needed > there:
        raise ZooError(
            f"{what} takes {needed / 1e9:,.1f} GB, and {place} can spare {there / 1e9:,.1f} GB. "
            "Make it smaller."
        )


@contextmanager
def no_larger_than(state: Any) -> Iterator[None]:
    """Stops the building of networks that `state`, from a file, is far too small to fill.

    torch registers a parameter before it writes to it, and untouched memory costs nothing.
    """
    arrays: archive.Arrays = {}
    archive.pack(state, arrays)
    stored = sum({array.ctypes.data: array.size for array in arrays.values()}.values())
    left = COPIES * stored + SPARE_PARAMETERS

    def count(module: torch.nn.Module, name: str, parameter: torch.Tensor) -> None:
        nonlocal left
        left -= 0 if is_lazy(parameter) else parameter.numel()  # a lazy one has no size yet
        if left < 0:
            raise ValueError(f"it describes a network far larger than its {stored:,} numbers")

    with register_module_parameter_registration_hook(count):
        yield
