"""Opens weights that another library saved, through the importer for their file's suffix."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo.envs.config import EnvConfig
from zoo.envs.description import EnvDescription
from zoo.errors import ZooError
from zoo.plugins.registry import registry
from zoo.policies import hub
from zoo.policies.locating import WeightsLike, locate
from zoo.protocols.policy import Policy
from zoo.storage.files import StrPath, user_path


@dataclass(frozen=True)
class Importer:
    """The user's flags for other libraries' weights. Importers register the `options`."""

    trust_pickle: bool = False
    options: Mapping[str, StrPath | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := [name for name in self.options if name not in _option_names()]:
            raise TypeError(f"unexpected keyword argument '{unknown[0]}'")

    def locate(self, weights: StrPath | None, env: EnvConfig | None) -> Path:
        """Return the weights file, with what an importer may look for around it."""
        return locate(weights, env, with_neighbours=not any(self.options.values()))

    def can_open(self, path: Path) -> bool:
        return bool(registry().find("importer", path.suffix))

    def refuse_options(self) -> None:
        if names_set := [name for name, value in self.options.items() if value is not None]:
            flag = names_set[0].replace("_", "-")
            raise ZooError(
                f"--{flag} only applies to --weights from another library. Drop it, or give it for "
                f"an opponent as in --opponent FILE,{flag}=VALUE."
            )

    def open(
        self, path: Path, config: EnvConfig | None
    ) -> tuple[Policy, EnvConfig | None, EnvDescription | None]:
        """Return the policy, and the env with any settings that the file requires."""
        if config is None:
            return self._import(path, None), None, None
        with config.resolve().probe() as (description, env):
            policy = self._import(path, env)
        if missing := {k: v for k, v in policy.env_settings.items() if k not in config.settings}:
            return self.open(path, config.updated(missing))
        return policy, config, description

    def _import(self, path: Path, env: object) -> Policy:
        files = [
            hub.download_file(str(value)) if hub.is_address(value) else user_path(value)
            for value in self.options.values()
            if value is not None
        ]
        importer = registry().get("importer", path.suffix).load()
        policy: Policy = importer(path, env, self.trust_pickle, files[0] if files else None)
        return policy

    def opponent_setting(self, weights: WeightsLike) -> dict[str, Any]:
        """Return `--opponent` as an env setting, or no settings if `weights` is None."""
        if isinstance(weights, str | os.PathLike):
            weights = self._import_opponent(os.fspath(weights)) or weights
        return {} if weights is None else {"opponent": weights}

    def _import_opponent(self, text: str) -> Policy | None:
        """Return the policy for `FILE` or `FILE,OPTION=VALUE`, if it is another library's."""
        name, options = text, {}
        for option in _option_names():
            before, separator, value = text.partition(f",{option.replace('_', '-')}=")
            if separator:
                name, options = before, {option: value}
        if not (options or hub.is_address(name) or user_path(name).exists()):
            return None
        importer = Importer(self.trust_pickle, options)
        if user_path(name).is_dir() and not any(map(self.can_open, user_path(name).glob("*"))):
            return None  # a run, or a folder that happens to have the name of a scripted player
        if not self.can_open(path := importer.locate(name, None)):
            importer.refuse_options()
            return None
        try:
            return importer._import(path, None)
        except ZooError as error:
            flags = [each.replace("_", "-") for each in _option_names()]
            advice = [
                f"For an opponent, write that as '{name},{flag}=VALUE'."
                for flag in flags
                if f"--{flag}" in str(error)
            ]
            raise ZooError(" ".join([str(error), *advice])) from error


def _option_names() -> list[str]:
    return [entry.option[0] for entry in registry().entries("importer") if entry.option]
