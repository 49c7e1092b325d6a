"""What a sweep asks for, from flags or a file, and the jobs that it comes to."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError
from zoo.experiments.jobs import Job
from zoo.settings.model import Count, Seed, Settings, validate
from zoo.settings.parsing import several, typed
from zoo.settings.sections import Sections, dotted, sections
from zoo.storage.files import fingerprint, read_toml, slug, user_path
from zoo.training.agents import Mismatch, agent_class, agent_entry
from zoo.training.config import INCIDENTAL, from_toml

LONGEST_VALUE = 24  # in a folder's name


Names = Annotated[list[str], BeforeValidator(several)]


class Request(Settings):
    """The keys of a sweep's file."""

    agents: Names = Field([])
    envs: Names = Field([])
    seeds: int = Field(5, ge=1, le=10_000)
    seed: Seed = 0
    steps: Count | None = Field(None, ge=1)
    preset: str | None = None
    config: str | None = None
    data: Names = Field([])
    settings: dict[str, Any] = Field({})
    grid: dict[str, Any] = Field({})

    @classmethod
    def of(cls, file: Path | None, flags: Mapping[str, Any]) -> Self:
        """Flags win over the file, in which paths start from the file's folder."""
        values: dict[str, Any] = {}
        if file:
            tables = from_toml(read_toml(file))
            try:
                values = (stored := validate(cls, tables)).model_dump(exclude_unset=True)
            except ZooError as error:
                raise ZooError(f"In {file}: {error}") from error
            values["config"] = stored.config and str(file.parent / user_path(stored.config))
            beside = {name: file.parent / user_path(name) for name in stored.data}
            values["data"] = [str(p) if p.exists() else name for name, p in beside.items()]
        given = {key: value for key, value in flags.items() if value not in (None, (), [])}
        request = validate(cls, values | given | _settled(values, given))
        if not (request.agents and request.envs):
            raise ZooError("A sweep needs an --agent and an --env, or agents and envs in its file.")
        return request


def _settled(file: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """A setting is either fixed or in the grid, as the last of the two sources to name it says."""
    fixed: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    for source in (file, flags):
        own, varied = (dotted(sections(source.get(key))) for key in ("settings", "grid"))
        own |= {"run.steps": source["steps"]} if source.get("steps") else {}
        if both := sorted(own.keys() & varied.keys()):
            raise ZooError(f"{both[0]} has both one value and a grid. Drop either.")
        fixed = {key: value for key, value in fixed.items() if key not in varied} | own
        grid = {key: values for key, values in grid.items() if key not in own} | varied
    return {"settings": fixed, "grid": grid}


@dataclass
class Cell:
    """An agent on an env at one point of the grid. It has a job, or the reason why not."""

    agent: str
    env: str
    point: dict[str, Any]
    job: Job | None = None
    error: ZooError | None = None

    def __str__(self) -> str:
        values = "".join(f", {key}={typed(value)}" for key, value in self.point.items())
        return f"{self.agent} on {self.env}{values}"

    def described(self) -> dict[str, Any]:
        return {"agent": self.agent, "env": self.env, "grid": self.point}

    @property
    def folder(self) -> Path:
        """It follows from this cell alone, so that a sweep can grow."""
        values = [f"{key}={_in_name(typed(value))}" for key, value in sorted(self.point.items())]
        name = ",".join([_in_name(self.agent), *(each.removeprefix("agent.") for each in values)])
        return Path(
            slug(self.env), name if len(name) < 120 else f"{name[:110]}-{fingerprint(name)}"
        )


def _in_name(text: str) -> str:
    plain = slug(text) == text and len(text) <= LONGEST_VALUE
    return text if plain else f"{slug(text)[:LONGEST_VALUE]}-{fingerprint(text)}".lstrip("-")


def cells(request: Request, given: Sections) -> list[Cell]:
    """A pairing may be impossible, but a setting or value that works nowhere is a mistake."""
    grid = _checked_grid(request)
    agents = dict.fromkeys(agent_entry(name).name for name in request.agents)
    envs = {_spelled(name): None for name in request.envs}
    made = [
        cell
        for env, agent in product(envs, agents)
        for cell in _cells_of(agent, env, request, grid, given, list(agents))
    ]
    if not any(cell.job for cell in made):
        raise ZooError(" ".join(dict.fromkeys(str(cell.error) for cell in made)))
    for key, values in grid.items():
        for value in values:
            own = [cell for cell in made if key in cell.point and cell.point[key] == value]
            if not any(cell.job for cell in own):
                raise ZooError(f"No run can have {key}={typed(value)}. {own[0].error}")
    working = {name for cell in made if cell.job for name in (cell.agent, cell.env)}
    for cell in made:
        if not (isinstance(cell.error, Mismatch) or {cell.agent, cell.env} <= working):
            raise ZooError(f"{cell} cannot run. {cell.error}")
    return made


def _spelled(env: str) -> str:
    """Its registered spelling, unless the name stands for settings too, as ALE/Pong-v5 does."""
    config = EnvConfig.of(env)
    return env if config.settings else config.name


def _checked_grid(request: Request) -> dict[str, list[Any]]:
    grid = {key: several(values) for key, values in request.grid.items()}
    if "run.seed" in grid.keys() | request.settings.keys():
        raise ZooError("A sweep sets run.seed itself. Use --seeds N, and --seed for the first.")
    for key, values in grid.items():
        if key in INCIDENTAL:
            raise ZooError(f"{key} is the same for all runs of a sweep. Give it with --set.")
        if not values or len({json.dumps(value, default=str) for value in values}) < len(values):
            raise ZooError(f"The grid needs different values for {key}, such as {key}=1,2.")
    return grid


def _cells_of(
    agent: str,
    env: str,
    request: Request,
    grid: Mapping[str, list[Any]],
    given: Sections,
    agents: list[str],
) -> Iterator[Cell]:
    """An agent goes without the settings and the data that are meant for the others."""
    kinds = {name: agent_class(agent_entry(name)) for name in agents}
    known = {f"agent.{key}" for kind in kinds.values() for key in kind.Settings.model_fields}
    foreign = known - {f"agent.{key}" for key in kinds[agent].Settings.model_fields}
    takes_data = kinds[agent].needs_data or not any(kind.needs_data for kind in kinds.values())
    own = {key: values for key, values in grid.items() if key not in foreign}
    shared = {key: value for key, value in dotted(given).items() if key not in foreign}
    for values in product(*own.values()):
        cell = Cell(agent, env, dict(zip(own, values, strict=True)))
        try:
            settings, data = sections(shared | cell.point), request.data if takes_data else []
            cell.job = Job.planned(agent, env, request.preset, settings, data)
        except ZooError as error:
            cell.error = error
        yield cell
