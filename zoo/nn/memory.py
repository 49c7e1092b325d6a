"""Refuses what would not fit in memory, before it is allocated."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from zoo.errors import ZooError
from zoo.nn.memory_limits import cgroup_limit, room_under_rlimits
from zoo.protocols.modes import eval_mode
from zoo.storage import archive

RESERVE = 2e9  # bytes, for the system and the rest of the run
RUN_RESERVE = 1e9  # the run's own part of that
# In float32: the weight, its gradient, two averages of Adam, and the best and last weights' copies.
BYTES_PER_PARAMETER = 6 * 4
# A file's network may be built several times over, as a target and as an opponent.
COPIES, SPARE_PARAMETERS = 8, 2**22


def require_memory(
    needed: float, what: str, device: torch.device | str = "cpu", *, allocated: float = 0
) -> None:
    """Raise a `ZooError` that names `what`, unless the device has `needed` bytes to spare.

    `allocated` is the part of those bytes that this process has allocated already.
    """
    if torch.device(device).type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        spare = {"the GPU": torch.cuda.mem_get_info(device)[0] + cached + allocated}
    else:
        total, limit = psutil.virtual_memory().total, cgroup_limit()
        spare = {
            "this machine": max(total - RESERVE, total / 2),
            "this container or job": max(limit - RUN_RESERVE, limit / 2),
            "this process, under its ulimit,": room_under_rlimits() + allocated,
        }
    place = min(spare, key=spare.__getitem__)
    if needed > spare[place]:
        raise ZooError(
            f"{what} takes {needed / 1e9:,.1f} GB, and {place} can spare "
            f"{spare[place] / 1e9:,.1f} GB. Make it smaller."
        )


def training_bytes(network: torch.nn.Module, forward: Callable[[], object], rows: int) -> int:
    """Estimate the memory for training `network` on batches of `rows` rows.

    `forward` passes one row through it. The output of every layer counts: autograd keeps about
    half of those, and their gradients take the rest.
    """
    outputs = 0

    def count(module: torch.nn.Module, inputs: object, output: object) -> None:
        nonlocal outputs
        outputs += output.nbytes if isinstance(output, torch.Tensor) else 0

    with ExitStack() as hooks, torch.no_grad(), torch.random.fork_rng(devices=[]):
        for module in network.modules():
            if not any(module.children()):
                hooks.enter_context(module.register_forward_hook(count))
        hooks.enter_context(eval_mode(network))  # or batch normalisation would learn from this row
        forward()
    parameters = sum(each.numel() for each in network.parameters() if not is_lazy(each))
    return rows * outputs + parameters * BYTES_PER_PARAMETER


@contextmanager
def no_larger_than(state: object) -> Iterator[None]:
    """Refuse to build networks that are far larger than `state`, which is from a file.

    torch registers a parameter before it writes to it, and untouched memory costs nothing.
    """
    arrays: archive.Arrays = {}
    archive.pack(state, arrays)
    stored = sum({array.ctypes.data: array.size for array in arrays.values()}.values())
    remaining = COPIES * stored + SPARE_PARAMETERS

    def count(module: torch.nn.Module, name: str, parameter: torch.Tensor) -> None:
        nonlocal remaining
        remaining -= 0 if is_lazy(parameter) else parameter.numel()  # a lazy one has no size yet
        if remaining < 0:
            raise ValueError(f"it describes a network far larger than its {stored:,} numbers")

    with register_module_parameter_registration_hook(count):
        yield
