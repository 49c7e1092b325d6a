import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import zoo
import zoo_tensorboard
from zoo.storage.metrics_log import read_metrics


def test_tensorboard_shows_the_log_once_even_after_a_crash(plug, train_small, stop_at):
    plug(**{name: hook for name, hook in vars(zoo_tensorboard).items() if name.startswith("zoo_")})
    with stop_at(1024):
        train_small("run", time="1h")
    shutil.copy("run/checkpoint.safetensors", "earlier")
    zoo.resume("run")
    shutil.copy("earlier", "run/checkpoint.safetensors")  # as if it had been killed before saving
    zoo.resume("run")

    events = EventAccumulator("run/tensorboard").Reload().Scalars("update/entropy")
    rows = [row for row in read_metrics(Path("run")) if row["kind"] == "update"]
    assert [event.step for event in events] == [row["steps"] for row in rows]
    assert [event.value for event in events] == pytest.approx(
        [r["metrics"]["entropy"] for r in rows]
    )
