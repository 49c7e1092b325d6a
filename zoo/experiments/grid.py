"""Reads a sweep's request from flags or a file, and expands it into jobs."""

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
from zoo.experiments.planner import EarlierRun, Planner
from zoo.settings.model import Count, Seed, Settings, validate
from zoo.settings.parsing import several, typed
from zoo.settings.sections import Sections, dotted, sections
from zoo.storage.files import fingerprint, read_toml, slug, user_path
from zoo.training.agents import Mismatch, agent_class, agent_entry
from zoo.training.config import INCIDENTAL, from_toml
from zoo.training.stored_presets import ConfigFile

MAX_VALUE_LENGTH = 24  # in a folder's name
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
        """Merge the flags over the file. Paths in the file are relative to its folder."""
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
        flags = {key: value for key, value in flags.items() if value not in (None, (), [])}
        request = validate(cls, values | flags | _fixed_and_grid(values, flags))
        if not (request.agents and request.envs):
            raise ZooError("A sweep needs an --agent and an --env, or agents and envs in its file.")
        return request


def _fixed_and_grid(file: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Split the settings into fixed ones and the grid. The flags override the file."""
    fixed: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    for source in (file, flags):
        single, varied = (dotted(sections(source.get(key))) for key in ("settings", "grid"))
        if source.get("steps"):
            single["run.steps"] = source["steps"]
        if both := sorted(single.keys() & varied.keys()):
            raise ZooError(f"{both[0]} has both one value and a grid. Drop either.")
        fixed = {key: value for key, value in fixed.items() if key not in varied} | single
        grid = {key: values for key, values in grid.items() if key not in single} | varied
    return {"settings": fixed, "grid": grid}


@dataclass
class Cell:
    """An agent on an env at one point of the grid, with its job or the error that prevents it."""

    agent: str
    env: str
    point: dict[str, Any]
    job: Job | None = None
    error: ZooError | None = None

    def __str__(self) -> str:
        values = "".join(f", {key}={typed(value)}" for key, value in self.point.items())
        return f"{self.agent} on {self.env}{values}"

    def summary(self) -> dict[str, Any]:
        return {"agent": self.agent, "env": self.env, "grid": self.point}

    @property
    def folder(self) -> Path:
        """Return a path that depends only on this cell, so that a sweep can be extended."""
        values = [f"{key}={_name_part(typed(value))}" for key, value in sorted(self.point.items())]
        name = ",".join([_name_part(self.agent), *(each.removeprefix("agent.") for each in values)])
        if len(name) >= 120:
            name = f"{name[:110]}-{fingerprint(name)}"
        return Path(slug(self.env), name)


def _name_part(text: str) -> str:
    plain = slug(text) == text and len(text) <= MAX_VALUE_LENGTH
    return text if plain else f"{slug(text)[:MAX_VALUE_LENGTH]}-{fingerprint(text)}".lstrip("-")


def cells(request: Request, config: ConfigFile, settings: Sections, out: Path) -> list[Cell]:
    """Return every cell. A pairing may be impossible, but a value that works nowhere raises."""
    grid = _checked_grid(request)
    agents = {entry.name: agent_class(entry) for entry in map(agent_entry, request.agents)}
    envs = {_canonical_name(name): None for name in request.envs}
    known = {f"agent.{key}" for cls in agents.values() for key in cls.Settings.model_fields}
    any_takes_data = any(cls.needs_data for cls in agents.values())
    planned: list[Cell] = []
    for env, (agent, cls) in product(envs, agents.items()):
        # An agent goes without the settings and data that only others take.
        inapplicable = known - {f"agent.{key}" for key in cls.Settings.model_fields}
        varied = {key: values for key, values in grid.items() if key not in inapplicable}
        fixed = {key: value for key, value in dotted(settings).items() if key not in inapplicable}
        data = request.data if cls.needs_data or not any_takes_data else []
        earlier = _earlier_runs(out, agent, env)
        planner = Planner(
            agent, env, sections(fixed), request.preset, config, data, list(earlier.values())
        )
        planned += _cells_of(planner, varied, earlier)
    if not any(cell.job for cell in planned):
        raise ZooError(" ".join(dict.fromkeys(str(cell.error) for cell in planned)))
    for key, values in grid.items():
        for value in values:
            matching = [cell for cell in planned if key in cell.point and cell.point[key] == value]
            if not any(cell.job for cell in matching):
                raise ZooError(f"No run can have {key}={typed(value)}. {matching[0].error}")
    working = {name for cell in planned if cell.job for name in (cell.agent, cell.env)}
    for cell in planned:
        if not (isinstance(cell.error, Mismatch) or {cell.agent, cell.env} <= working):
            raise ZooError(f"{cell} cannot run. {cell.error}")
    return planned


def _canonical_name(env: str) -> str:
    """Return the registered name, unless `env` also implies settings, as ALE/Pong-v5 does."""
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


def _earlier_runs(out: Path, agent: str, env: str) -> dict[Path, EarlierRun]:
    """Return a run from each cell that the agent already has on the env, by the cell's folder."""
    found = {}
    for folder in sorted((out / slug(env)).glob("*/seed-*")):
        if (cell := folder.parent.relative_to(out)) in found:
            continue
        names = [part.partition("=")[0] for part in cell.name.split(",") if "=" in part]
        varied = [name if name.startswith(("env.", "run.")) else f"agent.{name}" for name in names]
        if (run := EarlierRun.read(folder, varied)) and run.about.get("agent") == agent:
            found[cell] = run
    return found


def _cells_of(
    planner: Planner, grid: Mapping[str, list[Any]], earlier: Mapping[Path, EarlierRun]
) -> Iterator[Cell]:
    for index, values in enumerate(product(*grid.values())):
        cell = Cell(planner.agent, planner.env, dict(zip(grid, values, strict=True)))
        try:
            cell.job = planner.job(cell.point, earlier.get(cell.folder))
        except ZooError as error:
            cell.error = error
        if cell.job and earlier and index == 0:
            planner.note_changes(cell.job, cell.point)
        yield cell
