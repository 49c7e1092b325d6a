"""Sends runs to MLflow, where run.trackers names mlflow."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_trackers(register: Callable[..., None]) -> None:
    register("mlflow", "zoo_mlflow.tracker:MLflow", summary="MLflow")
