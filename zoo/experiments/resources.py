"""The cores, GPUs and cluster that the runs of a sweep or a study may use."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from zoo.errors import ZooError
from zoo.parallel import cores
from zoo.settings.model import Settings, validate
from zoo.settings.sections import Sections, merge, sections
from zoo.training import eval_env
from zoo.training.config import run_settings_class
from zoo.training.machine import resolve_hardware
from zoo.training.stored_presets import ConfigFile


class Resources(Settings):
    jobs: int | None = Field(None, ge=1, le=10_000)
    ray: str | None = None
    cpus: int | None = Field(None, ge=1, le=1024)
    gpus: float = Field(0.0, ge=0, le=64)

    def layered(
        self, config: ConfigFile, settings: Mapping[str, Any] | None, steps: int | str | None
    ) -> Sections:
        """Merge the config file, settings and flags, and add a run's threads and device."""
        flags = {"run.steps": steps, "run.threads": self.cpus}
        if weights := config.about.get("weights"):
            raise ZooError(
                f"{config.path} is from a run that started from the weights '{weights}', and "
                "these runs start from scratch. Remove its [about] table to use its settings alone."
            )
        overrides = sections({key: value for key, value in flags.items() if value is not None})
        merged = merge([config.settings, sections(settings), overrides])
        of_run, _ = eval_env.folded(merged["run"])
        run = validate(run_settings_class(of_run.get("pool")), of_run, "run.")
        if self.gpus and not self.ray:
            raise ZooError("--gpus is what a run asks of Ray. Here, use --set run.device=cuda.")
        threads = run.threads if "threads" in merged["run"] else 1  # as runs share the cores
        if self.ray and threads == 0:
            raise ZooError("On a cluster a run cannot take every core. Give a number with --cpus.")
        if self.ray:
            merged["run"]["device"] = "cuda" if self.gpus else "cpu"
        else:
            resolve_hardware(run)  # which refuses a device that is not here
        merged["run"]["threads"] = threads or cores()
        return merged
