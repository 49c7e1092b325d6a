"""A job is a planned run: all of its settings, and its folder."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType
from typing import Any, Self

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError
from zoo.plugins import imports
from zoo.results.scores import Score
from zoo.settings.sections import Sections, dotted, merge, sections
from zoo.storage import run_folder
from zoo.storage.run_folder import CONFIG
from zoo.training.agents import AgentLike, agent_entry, default_settings
from zoo.training.config import INCIDENTAL, from_toml, read_config
from zoo.training.env_workers import Onlookers
from zoo.training.opening import new_run
from zoo.training.presets import PresetLike
from zoo.training.stored_presets import recorded_preset


@dataclass(frozen=True)
class Job:
    """A run with every setting resolved, so another machine needs no presets or config files."""

    about: dict[str, Any]
    settings: Sections
    folder: Path = Path()

    @classmethod
    def planned(
        cls, agent: str, env: str, preset: PresetLike, settings: Sections, data: Sequence[str]
    ) -> Self:
        """Validate a run as `zoo train` does, on the CPU, as the GPU may be on another node."""
        on_cpu, onlookers = merge([settings, sections({"run.device": "cpu"})]), Onlookers(plan=True)
        with ExitStack() as stack:
            run = new_run(stack, agent, env, on_cpu, preset, None, None, data or None, onlookers)
            tables = from_toml(run.config.tables())
        about = tables.pop("about")
        tables["run"]["device"] = settings["run"].get("device", "auto")
        job = cls(about, sections(tables))
        for name in job.code_names:
            _require_importable(imports.named().get(name))
        return job

    def at(self, folder: Path, seed: int) -> Self:
        settings = self.settings | {"run": self.settings["run"] | {"seed": seed}}
        return replace(self, folder=folder, settings=settings)

    @property
    def steps(self) -> int:
        return int(self.settings["run"]["steps"])

    def score(self) -> Score | None:
        """Return the final score, or None if the job is not finished."""
        score = Score.stored(self.folder)
        may_end_early = self.settings["run"].get("stop_at") is not None
        return score if score and (may_end_early or score.steps >= self.steps) else None

    def check_folder(self) -> None:
        """Raise unless the folder is unused or holds this same run."""
        run_folder.require_plain(self.folder)
        if not run_folder.is_run(self.folder):
            run_folder.require_unused(self.folder)
        elif (self.folder / CONFIG).exists():
            about, settings = read_config(self.folder / CONFIG)
            require_same(self.folder, identity(about, settings), self.identity())

    def identity(self) -> dict[str, Any]:
        return identity(self.about, self.settings)

    @property
    def code_names(self) -> list[str]:
        """The wrappers, networks and the like that come from modules."""
        return imports.code_names(*(self.settings[name] for name in ("env", "agent", "run")))

    def request(self) -> dict[str, Any]:
        """Return the message that tells a worker to run this job."""
        about = {key: self.about[key] for key in ("agent", "env", "data")}
        about["preset"] = recorded_preset(self.about)
        about["imports"] = imports.needed_imports(self.code_names)
        return {**about, "settings": self.settings, "out": str(self.folder.absolute())}


def importable_name(agent: AgentLike) -> str:
    """Return the name by which a worker process finds an agent."""
    _require_importable(agent)
    return agent_entry(agent).name


def importable_env(env: str | type) -> str:
    """Return the name by which a worker process finds an env."""
    if not isinstance(env, str | type):
        raise ZooError(
            "These runs train in other processes, so name the env, as in my_module:MyEnv."
        )
    _require_importable(env)
    return env if isinstance(env, str) else imports.note(env)


def _require_importable(target: Any) -> None:
    is_code = isinstance(target, type | FunctionType)
    if is_code and (target.__module__ == "__main__" or "." in target.__qualname__):
        raise ZooError(
            f"These runs train in other processes, which cannot import {target.__name__}. Define "
            "it at the top of a module other than the script that starts them."
        )


def identity(about: Mapping[str, Any], settings: Sections) -> dict[str, Any]:
    """Return the values that distinguish a run from any other."""
    named = {"agent": about.get("agent"), "env": about.get("env")}
    named["data"] = about.get("data_sha256", "")
    values = {key: value for key, value in dotted(settings).items() if key not in INCIDENTAL}
    # An env takes any keyword, so an added one makes a different run.
    env = {key: value for key, value in settings["env"].items() if value is not None}
    return named | values | {"env settings": env}


def require_same(folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Raise if they differ. A setting that is newer than `stored` was at its default."""
    defaults = dotted(default_settings(str(wanted.get("agent"))))
    gained = {key: value for key, value in defaults.items() if key in wanted and key not in stored}
    for key, value in {**stored, **gained}.items():
        if key == "env settings" and wanted.get(key) != value:
            with suppress(ZooError):  # the env too may have gained settings
                value = EnvConfig.from_file(wanted["env"], value).resolve().settings
            value = {name: setting for name, setting in value.items() if setting is not None}
        if wanted.get(key) != value:
            raise ZooError(
                f"{folder} was started with {key} = {value!r}, and now it would be "
                f"{wanted.get(key)!r}. Keep that as it was, or choose another --out."
            )
