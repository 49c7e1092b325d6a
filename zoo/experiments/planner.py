"""Plans the jobs of a sweep or a study, on the presets that it was begun with."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError
from zoo.experiments.jobs import Job
from zoo.settings.parsing import typed
from zoo.settings.sections import Sections, dotted, merge, sections
from zoo.storage.run_folder import CONFIG
from zoo.training.agents import agent_entry
from zoo.training.config import read_config
from zoo.training.presets import KeptPreset
from zoo.training.stored_presets import ConfigFile, preset_of_run, recorded_preset

log = logging.getLogger("zoo")


@dataclass(frozen=True)
class EarlierRun:
    """A run that the sweep or the study already has."""

    about: Mapping[str, Any]
    settings: Sections
    varied: Collection[str] = ()
    """The keys whose values came from the grid or the search."""

    @classmethod
    def read(cls, folder: Path, varied: Collection[str] = ()) -> Self | None:
        with suppress(ZooError):  # `Job.check_folder` reports the problem
            if (folder / CONFIG).is_file():
                return cls(*read_config(folder / CONFIG), varied)
        return None

    @property
    def point(self) -> dict[str, Any]:
        return {key: dotted(self.settings).get(key) for key in self.varied}

    @property
    def preset(self) -> KeptPreset:
        return preset_of_run(self.about, self.settings)

    def preset_elsewhere(self, today: Job | None) -> KeptPreset:
        """Return the preset for another point, which `today` has on today's preset.

        Formats 1 and 2 do not tell what the preset had for the settings that varied.
        """
        preset = self.preset
        if not recorded_preset(self.about):
            kept = {k: v for k, v in dotted(preset["settings"]).items() if k not in self.varied}
            new = dotted(today.settings) if today else {}
            preset["settings"] = sections(kept | {k: new[k] for k in self.varied if k in new})
        return preset


@dataclass
class Planner:
    """Plans an agent's jobs on an env. A *point* is the settings that vary between them."""

    agent: str
    env: str
    fixed: Sections
    preset: str | None = None
    config: ConfigFile = field(default_factory=lambda: ConfigFile.read(None))
    """The file whose settings are among the `fixed` ones."""
    data: Sequence[str] = ()
    earlier: Sequence[EarlierRun] = ()
    _abouts: dict[str, Mapping[str, Any]] = field(default_factory=dict, init=False)

    def job(self, point: Mapping[str, Any], own: EarlierRun | None = None) -> Job:
        """Plan the job at `point`. `own` is an earlier run at that very point, if there is one."""
        if own and self._continues(own):
            return self._planned(point, own.preset)
        earlier = [run for run in self.earlier if self._continues(run)]
        if not earlier:
            return self._planned(point)
        today = self._with_todays_preset(point)
        if today and any(recorded_preset(today.about) == run.preset for run in earlier):
            return today
        # A point may select another preset, as agent.recurrent does.
        name = today.about["preset"] if today else None
        alike = next((run for run in earlier if self._today(run).get("preset") == name), None)
        # An unchanged preset may still scale with the point.
        if today and (alike is None or recorded_preset(self._today(alike)) == alike.preset):
            return today
        return self._planned(point, (alike or earlier[0]).preset_elsewhere(today))

    def note_changes(self, job: Job, point: Mapping[str, Any]) -> None:
        """Tell the user where `job` differs from what their command would begin today."""
        if not (today := self._with_todays_preset(point)):
            return
        kept, new = dotted(job.settings), dotted(today.settings)
        if changed := [key for key in kept | new if kept.get(key) != new.get(key)]:
            values = ", ".join(f"{key}={typed(kept.get(key))}" for key in changed)
            log.warning("%s on %s goes on as it began, with %s.", self.agent, self.env, values)

    @cached_property
    def _files_preset(self) -> KeptPreset | None:
        return self.config.preset(agent_entry(self.agent), EnvConfig.of(self.env))

    def _continues(self, run: EarlierRun) -> bool:
        """Return True unless the user now asks for another preset than they did for `run`."""
        if self.preset is not None:
            return self.preset.casefold() == str(run.preset["name"]).casefold()
        return not run.preset["is_named"] or self._files_preset is not None

    def _planned(self, point: Mapping[str, Any], kept: KeptPreset | None = None) -> Job:
        preset = kept or self.preset or self._files_preset
        settings = merge([self.fixed, sections(point)])
        return Job.planned(self.agent, self.env, preset, settings, self.data)

    def _with_todays_preset(self, point: Mapping[str, Any]) -> Job | None:
        """Return None if that cannot be planned, as when the preset is gone."""
        with suppress(ZooError):
            return self._planned(point)
        return None

    def _today(self, run: EarlierRun) -> Mapping[str, Any]:
        """Return the [about] table that this run would have if it began today."""
        if (key := typed(run.point)) not in self._abouts:
            job = self._with_todays_preset(run.point)
            self._abouts[key] = job.about if job else {}
        return self._abouts[key]
