"""Copies each run's log to TensorBoard, where the `tensorboard` extra is installed."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zoo

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_writers: dict[Path, "SummaryWriter"] = {}


@zoo.hookimpl
def zoo_run_started(run: Path, steps: int) -> None:
    if find_spec("tensorboard"):
        from torch.utils.tensorboard import SummaryWriter

        # Purge what was logged after the checkpoint, as a resumed run repeats those steps.
        _writers[run] = SummaryWriter(run / "tensorboard", purge_step=steps + 1, flush_secs=5)


@zoo.hookimpl
def zoo_run_metrics(run: Path, row: Mapping[str, Any]) -> None:
    if writer := _writers.get(run):
        for name, value in row["metrics"].items():
            writer.add_scalar(f"{row['kind']}/{name}", value, row["steps"])


@zoo.hookimpl
def zoo_run_checkpointed(run: Path) -> None:
    if writer := _writers.get(run):
        writer.flush()


@zoo.hookimpl
def zoo_run_ended(run: Path) -> None:
    if writer := _writers.pop(run, None):
        writer.close()
