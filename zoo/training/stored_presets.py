"""Finds the preset that stored settings rest on, so that today's presets cannot change them.

A setting that is in neither the stored file nor its preset is newer than the file. It keeps its
default, which is how zoo worked before that setting existed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError
from zoo.plugins.env_names import same_env
from zoo.plugins.registry import Entry
from zoo.settings.sections import SECTIONS, Sections, sections
from zoo.storage.files import read_toml
from zoo.training.agents import agent_class
from zoo.training.config import INCIDENTAL, RunSettings, from_toml, read_config
from zoo.training.presets import KeptPreset

# Every best.toml since format 1 has these settings, which are more than anyone types.
FORMAT_1_RUN_SETTINGS = {
    *("steps", "envs", "snapshots", "evaluations", "eval_episodes", "deterministic"),
    *("episodes_per_point", "pool", "pool_size", "pool_every", "pool_margin", "pool_gamma"),
}
MOST_DELETED = 3  # of those, so that the rest still has some that nobody types


@dataclass(frozen=True)
class ConfigFile:
    """A file for --config: one that zoo wrote, which may have been trimmed, or a user's own."""

    path: Path | None
    about: dict[str, Any]
    settings: Sections
    tables: frozenset[str]
    """The sections that the file has, even if they are empty."""

    @classmethod
    def read(cls, path: Path | None) -> Self:
        if path is None:
            return cls(None, {}, sections({}), frozenset())
        about, settings = read_config(path)
        return cls(path, about, settings, frozenset(map(str.lower, read_toml(path))))

    def is_from(self, agent: Entry, env: EnvConfig | None) -> bool:
        """Return True if the file is from a run of this agent, and of this env if one is named."""
        recorded = str(self.about.get("env"))
        is_same_env = env is None or env.is_same_env(recorded) or same_env(recorded, env.alias)
        return self.about.get("agent") == agent.name and is_same_env

    @property
    def is_format_1(self) -> bool:
        if "format" in self.about:
            return bool(self.about["format"] == 1)
        return self._has_whole_run_table and "holdout" not in self.settings["run"]

    def takes_masks(self, env: str) -> bool:
        """Return True unless this file of format 1 is from `env`, whose masks it did not use."""
        if "env" not in self.about:
            raise ZooError(
                f"{self.path} is from before zoo used action masks, and {env} has some. Add --set "
                "env.action_masks=false to train as it did, or env.action_masks=true."
            )
        return not same_env(str(self.about["env"]), env)

    @property
    def _has_whole_run_table(self) -> bool:
        """True if zoo wrote the table, even if a few lines were deleted since."""
        return len(FORMAT_1_RUN_SETTINGS - self.settings["run"].keys()) <= MOST_DELETED

    def preset(self, agent: Entry, env: EnvConfig | None) -> KeptPreset | None:
        """Return the preset under this file's settings, or None if it is today's."""
        is_rerun = self.is_from(agent, env)
        name = str(self.about.get("preset", "none")) if is_rerun else None
        if is_rerun and (recorded := recorded_preset(self.about)):
            return KeptPreset(name=name, settings=recorded["settings"], is_named=True)
        if not (self.about.get("agent") or self._has_whole_run_table):
            return None
        whole = {
            table: _run_defaults() if table == "run" else {} for table in self._whole_tables(agent)
        }
        return KeptPreset(name=name, settings=whole, is_named=True)

    def _whole_tables(self, agent: Entry) -> set[str]:
        """Return the tables that are as zoo wrote them, and so need nothing from a preset."""
        whole = self.tables & set(SECTIONS)
        if not self._has_whole_run_table:
            whole -= {"run"}
        fields = agent_class(agent).Settings.model_fields.keys()
        missing = fields - self.settings["agent"].keys()
        if "agent" not in whole or 2 * len(missing) <= len(fields):
            return set(whole)
        if len(whole) < len(SECTIONS):
            return set(whole) & {"run"}
        raise ZooError(
            f"{self.path} lacks most settings of {agent.name}, and zoo cannot tell whether they "
            "were removed or are newer than the file. Add --preset none to give them their "
            "defaults, as in the stored run, or --preset NAME with a name from `zoo list presets`."
        )


def recorded_preset(about: Mapping[str, Any]) -> KeptPreset | None:
    """Return the preset as a run's [about] table records it. Formats 1 and 2 record none."""
    if not isinstance(settings := about.get("preset_settings"), dict):
        return None
    return KeptPreset(
        name=str(about.get("preset")),
        settings=sections(from_toml(settings)),
        is_named=bool(about.get("preset_is_named")),
    )


def preset_of_run(about: Mapping[str, Any], settings: Sections) -> KeptPreset:
    """Return the preset for more runs like this one. In formats 1 and 2, that is its settings."""
    if recorded := recorded_preset(about):
        return recorded
    name = str(about.get("preset", "none"))
    run = _run_defaults() | _shared_by_runs(settings["run"])
    return KeptPreset(name=name, settings=settings | {"run": run}, is_named=False)


def _run_defaults() -> dict[str, Any]:
    """Return the defaults, so that planning chooses none of the settings that a file lacks."""
    return _shared_by_runs(RunSettings.model_construct().model_dump())


def _shared_by_runs(run: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in run.items() if f"run.{k}" not in (*INCIDENTAL, "run.seed")}
