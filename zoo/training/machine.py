"""The device and the threads that a run trains on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from zoo.errors import ZooError
from zoo.parallel import cores, using
from zoo.process_state import preserved
from zoo.training.config import RunSettings


def resolve_hardware(run: RunSettings) -> RunSettings:
    """Check the device. "auto" stays only where there is a GPU, and `Run` then chooses."""
    device = run.device.lower()
    if device == "auto":
        return run.model_copy(update={"device": "auto" if torch.cuda.is_available() else "cpu"})
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", device)
    if not match:
        raise ZooError(f"Unknown device '{run.device}'. Use auto, cpu, cuda or cuda:N.")
    if device != "cpu" and int(match[1] or 0) >= torch.cuda.device_count():
        raise ZooError(f"torch finds no device '{device}' here. Use --device cpu.")
    return run.model_copy(update={"device": device})


@contextmanager
def tuned_for(run: RunSettings) -> Iterator[None]:
    """Set up torch and the threads for training, and put the caller's switches back afterwards."""
    if run.device != "cpu":
        torch.cuda.init()  # or `preserved` could not see a seed that the caller has given it
    # Adam's averages for dead units decay into denormal floats, which slow a CPU many times over.
    flush_denormals = partial(torch.set_flush_denormal, True)
    with preserved(), using(run.threads or cores(), flush_denormals):
        flush_denormals()
        torch.set_num_threads(run.torch_threads)
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
        # glibc keeps as much freed memory as twice the largest block freed so far, up to 64 MB.
        # With less, each update hands its tensors back to the system and faults them in again.
        torch.empty(30 * 2**20, dtype=torch.uint8)
        yield
