"""What a run started from, as its config.toml records it and as a rerun finds it again."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from zoo.dataset import Dataset
from zoo.envs.identity import same_env
from zoo.envs.recipe import Recipe
from zoo.errors import ZooError
from zoo.plugins.catalog import catalog
from zoo.plugins.registry import Entry
from zoo.policies.loading import locate
from zoo.storage.files import StrPath, user_path
from zoo.training.config import About


@dataclass(frozen=True)
class StartingWeights:
    name: str  # as the user gave it
    file: Path

    @classmethod
    def of(cls, weights: StrPath, recipe: Recipe) -> Self:
        return cls(str(weights), locate(weights, recipe))

    @classmethod
    def recorded(
        cls, about: Mapping[str, Any], config: StrPath | None, recipe: Recipe
    ) -> Self | None:
        """Return the weights that the run behind `config` started from, if any."""
        if not (name := str(about.get("weights", ""))):
            return None
        fault = "cannot be found"
        for place in filter(None, (about.get("weights_file"), name)):
            with suppress(ZooError, OSError):
                found = cls(name, locate(str(place), recipe))
                if about.get("weights_sha256") in (None, "", found.checksum()):
                    return found
                fault = "have changed since"
        raise ZooError(
            f"{config} is from a run that started from the weights '{name}', which {fault}. Give "
            "them with --weights, or remove its [about] table to start from scratch."
        )

    def checksum(self) -> str:
        return hashlib.sha256(self.file.read_bytes()).hexdigest()

    def record(self, about: About) -> None:
        about.weights, about.weights_sha256 = self.name, self.checksum()
        if user_path(self.name).exists():  # and not the name of shipped weights
            about.weights_file = str(self.file.resolve())


def is_rerun(about: Mapping[str, Any], agent: Entry, recipe: Recipe) -> bool:
    """Return True if a config.toml is from a run of this agent on this env."""
    env = str(about.get("env"))
    return about.get("agent") == agent.name and (
        same_env(env, recipe.name) or same_env(env, recipe.alias)
    )


def recorded_data(
    about: Mapping[str, Any], config: StrPath | None, read: Callable[[list[str]], Dataset | None]
) -> Dataset | None:
    """Return the data that the run behind `config` learned from."""
    try:
        data = read(about["data"])
    except ZooError as error:
        raise ZooError(f"{config} names data that cannot be read. {error}") from error
    if data is not None and about.get("data_sha256") not in (None, "", data.digest):
        raise ZooError(
            f"{data} has changed since the run of {config}. To learn from it as it is now, give "
            "it with --data."
        )
    return data


def recorded_preset(about: Mapping[str, Any]) -> str | None:
    """Return the run's preset, if it is still there. Another one could add settings of its own."""
    with suppress(ZooError):
        name = str(about.get("preset"))
        catalog().preset(about["agent"], about["env"], None, name)
        return name
    return None
