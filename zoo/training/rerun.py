"""Records a run's starting weights, data and preset, and finds them again for a rerun."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError
from zoo.plugins.env_names import same_env
from zoo.plugins.registry import Entry
from zoo.policies.locating import locate
from zoo.protocols.dataset import Dataset
from zoo.settings.sections import Sections, sections
from zoo.storage.archive import FORMAT
from zoo.storage.files import StrPath, user_path
from zoo.training.agents import default_settings
from zoo.training.config import About
from zoo.training.presets import find_preset

# Agent settings that a preset may set, and the first format whose runs record each.
ADDED_IN_FORMAT = {
    "critic_optimizer": 2,
    "log_std_max": 2,
    "normalize_pictures": 2,  # for the off-policy agents
    "observation_epsilon": 2,
}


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
        fault = "cannot be found"
        for path in filter(None, (about.get("weights_file"), name)):
            with suppress(ZooError, OSError):
                found = cls(name, locate(str(path), env))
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


def newer_settings(about: Mapping[str, Any], agents: Collection[str]) -> Sections:
    """Return the defaults of the settings that a config.toml is too old to hold.

    Today's preset would otherwise set them, and make it a different run. There are none unless the
    file is from one of the `agents` that are to train.
    """
    agent, version = str(about.get("agent")), about.get("format", FORMAT)
    newer = {key for key, since in ADDED_IN_FORMAT.items() if since > version}
    defaults = default_settings(agent) if agent in agents else {}
    return sections({"agent": {key: value for key, value in defaults.items() if key in newer}})


def is_rerun(about: Mapping[str, Any], agent: Entry, env: EnvConfig | None) -> bool:
    """Return True if a config.toml is from a run of this agent, and of this env if one is named."""
    recorded = str(about.get("env"))
    is_same_env = env is None or env.is_same_env(recorded) or same_env(recorded, env.alias)
    return about.get("agent") == agent.name and is_same_env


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


def recorded_preset(about: Mapping[str, Any], agent: Entry) -> str | None:
    """Return the run's preset, if it still exists. A different one could add other settings."""
    with suppress(ZooError):
        name = str(about.get("preset"))
        find_preset(agent, str(about.get("env")), None, name)
        return name
    return None
