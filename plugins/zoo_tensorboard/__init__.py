"""Copies each run's log to TensorBoard, where the `tensorboard` extra is installed."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zoo

if TYPE_CHECKING:
    from torch.utils.tensorboard import FileWriter

_writers: dict[Path, "FileWriter"] = {}


@zoo.hookimpl
def zoo_run_started(run: Path, steps: int) -> None:
    if find_spec("tensorboard"):
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from torch.utils.tensorboard import FileWriter

        _writers[run] = writer = FileWriter(run / "tensorboard", flush_secs=5)
        # This purges what was logged after the checkpoint, as a resumed run repeats those steps.
        writer.add_event(Event(session_log=SessionLog(status=SessionLog.START)), steps + 1)


@zoo.hookimpl
def zoo_run_metrics(run: Path, row: Mapping[str, Any]) -> None:
    if writer := _writers.get(run):
        from tensorboard.compat.proto.summary_pb2 import Summary

        summary = Summary()  # one event for the row, as writing each takes as long as an update
        for name, value in row["metrics"].items():
            summary.value.add(tag=f"{row['kind']}/{name}", simple_value=value)
        writer.add_summary(summary, row["steps"])


@zoo.hookimpl
def zoo_run_checkpointed(run: Path) -> None:
    if writer := _writers.get(run):
        writer.flush()


@zoo.hookimpl
def zoo_run_ended(run: Path) -> None:
    if writer := _writers.pop(run, None):
        writer.close()
