"""The tracker for MLflow, which its own variables, such as MLFLOW_TRACKING_URI, set up."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from time import time
from typing import Any

from filelock import FileLock

import zoo

STATUSES = {"failed": "FAILED", "interrupted": "KILLED"}


class MLflow(zoo.Tracker):
    """It uses the client, as `mlflow.start_run` would also send the user's name and paths."""

    needs = "mlflow", "mlflow"

    def __init__(
        self, name: str, settings: Mapping[str, Any], folder: Path, run_id: str | None
    ) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        # The runs of a sweep would each create the database and the experiment.
        with FileLock(Path(tempfile.gettempdir(), f"zoo-mlflow-{Path.home().name}.lock")):
            self._client = client = MlflowClient()
            title = os.environ.get("MLFLOW_EXPERIMENT_NAME", "zoo")
            found = client.get_experiment_by_name(title)
            experiment = found.experiment_id if found else client.create_experiment(title)
        run = client.get_run(run_id) if run_id else client.create_run(experiment, run_name=name)
        self.id, known = run.info.run_id, run.data.params
        values = {_key(key): str(value) for key, value in settings.items()}
        # A parameter cannot change, so the new budget of a resumed run becomes a tag.
        params = [Param(key, text) for key, text in values.items() if key not in known]
        tags = [RunTag(key, text) for key, text in values.items() if known.get(key, text) != text]
        client.log_batch(self.id, params=params, tags=tags)
        client.update_run(self.id, status="RUNNING")

    def log(self, metrics: Mapping[str, float], steps: int) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time())
        rows = [Metric(_key(name), value, now, steps) for name, value in metrics.items()]
        self._client.log_batch(self.id, metrics=rows)

    def log_video(self, path: Path, steps: int) -> None:
        self._client.log_artifact(self.id, str(path), "videos")

    def finish(self, status: str) -> None:
        self._client.set_tag(self.id, "status", status)
        self._client.set_terminated(self.id, STATUSES.get(status, "FINISHED"))


def _key(name: str) -> str:
    """Replace the characters that MLflow refuses, such as the @ of an opponent's name."""
    return re.sub(r"[^\w\-. /]", "_", name)
