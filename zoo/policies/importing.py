"""Opens weights that another library saved, through the importer for their file's suffix."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from zoo.envs.builder import EnvDescription
from zoo.envs.config import EnvConfig
from zoo.errors import ZooError
from zoo.plugins.registry import registry
from zoo.policies.locating import WeightsLike
from zoo.protocols.policy import Policy
from zoo.storage.files import StrPath, user_path


@dataclass(frozen=True)
class Importer:
    """The user's flags for other libraries' weights. Importers register the `options`."""

    trust_pickle: bool = False
    options: Mapping[str, StrPath | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = [entry.option[0] for entry in registry().entries("importer") if entry.option]
        if unknown := [name for name in self.options if name not in known]:
            raise TypeError(f"unexpected keyword argument '{unknown[0]}'")

    def can_open(self, path: Path) -> bool:
        return bool(registry().find("importer", path.suffix))

    def refuse_options(self) -> None:
        if names_set := [name for name, value in self.options.items() if value is not None]:
            flag = names_set[0].replace("_", "-")
            raise ZooError(f"--{flag} only applies to weights from another library. Drop it.")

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
        files = [user_path(value) for value in self.options.values() if value is not None]
        importer = registry().get("importer", path.suffix).load()
        policy: Policy = importer(path, env, self.trust_pickle, files[0] if files else None)
        return policy

    def opponent_setting(self, weights: WeightsLike) -> dict[str, Any]:
        """Return `--opponent` as an env setting, or no settings if `weights` is None."""
        is_file = isinstance(weights, str | PathLike) and user_path(weights).is_file()
        if is_file and self.can_open(path := user_path(str(weights))):
            weights = Importer(self.trust_pickle)._import(path, None)
        return {} if weights is None else {"opponent": weights}
