"""Sends runs to Weights & Biases, where run.trackers names wandb."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_trackers(register: Callable[..., None]) -> None:
    register("wandb", "zoo_wandb.tracker:WeightsAndBiases", summary="Weights & Biases")
