"""Reading what a run left."""

from pathlib import Path

from zoo.storage.run_folder import read_metrics


def outcome(run):
    """All that a run leaves, apart from the clock."""
    rows = [{**row, "seconds": None} for row in read_metrics(Path(run))]
    return rows, *(Path(run, f"{name}.safetensors").read_bytes() for name in ("best", "last"))
