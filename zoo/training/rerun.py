"""Records a run's starting weights and data, and finds them again for a rerun."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError
from zoo.policies.locating import locate
from zoo.protocols.dataset import Dataset
from zoo.storage.files import StrPath, user_path
from zoo.training.config import About


@dataclass(frozen=True)
class StartingWeights:
    name: str  # as the user gave it
    file: Path

    @classmethod
    def of(cls, weights: StrPath, env: EnvConfig | None) -> Self:
        return cls(str(weights), locate(weights, env))

    @classmethod
    def recorded(
        cls, about: Mapping[str, Any], config: StrPath | None, env: EnvConfig | None
    ) -> Self | None:
        """Return the weights that the run behind `config` started from, if any."""
        if not (name := str(about.get("weights", ""))):
            return None
        checksum, fault = about.get("weights_sha256"), "cannot be found"
        for path in filter(None, (about.get("weights_file"), name)):
            with suppress(ZooError, OSError):
                found = cls(name, locate(str(path), env))
                if checksum == found.checksum():
                    return found
                fault = "have changed since" if checksum else "may have changed since"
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
