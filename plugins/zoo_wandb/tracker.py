"""The tracker for Weights & Biases, which its own variables, such as WANDB_PROJECT, set up."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import zoo


class WeightsAndBiases(zoo.Tracker):
    needs = "wandb", "wandb"

    def __init__(
        self, name: str, settings: Mapping[str, Any], folder: Path, run_id: str | None
    ) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "zoo"),
            name=os.environ.get("WANDB_NAME", name),
            id=run_id,
            resume="allow",
            dir=folder,
            # These would send paths, code, the console and the repository's address.
            settings=wandb.Settings(
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
                disable_git=True,
                disable_code=True,
                console="off",
                quiet=True,
            ),
        )
        self.id = self._run.id
        self._run.config.update(dict(settings), allow_val_change=True)
        self._run.define_metric("*", step_metric="steps")

    def log(self, metrics: Mapping[str, float], steps: int) -> None:
        self._run.log({**metrics, "steps": steps})

    def log_video(self, path: Path, steps: int) -> None:
        import wandb

        self._run.log({"video": wandb.Video(str(path), format="mp4"), "steps": steps})

    def finish(self, status: str) -> None:
        self._run.summary["status"] = status
        self._run.finish(exit_code=int(status == "failed"))
