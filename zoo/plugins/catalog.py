"""Presets and shipped weights: registry.toml, and the catalogs that plugins add."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from zoo.errors import ZooError, suggest
from zoo.plugins.registry import log, registry
from zoo.settings.model import validate
from zoo.spaces import Family
from zoo.storage.files import CATALOG, read_toml

Trait = Literal["contest", "turn-based", "team", "recurrent", "huge", "large"]


class Preset(BaseModel):
    """Settings for an agent on one env, on a family such as "atari/*", or with no `env` on any."""

    model_config = ConfigDict(extra="forbid")

    name: str
    agent: str
    env: str | None = None
    spaces: Family | None = None  # it is a default only for spaces of this family
    when: Trait | None = None  # it is a default only for runs with this trait
    default: bool = True  # otherwise only --preset applies it
    summary: str = ""
    settings: dict[Literal["agent", "env", "run"], dict[str, Any]] = {}
    plugin: str


class Shipped(BaseModel):
    """Weights that come with a package. An env plays the `default` ones, or else the best."""

    model_config = ConfigDict(extra="forbid")

    name: str
    env: str
    file: Path  # relative to the catalog
    score: float  # mean return
    std: float = 0  # of those returns
    episodes: PositiveInt = 100  # over which the score was measured
    default: bool = False
    steps: int | None = None  # of the last run, as the file records them
    earlier_steps: int = 0  # of the runs that the last one started from
    seconds: float | None = None  # that the training took
    sha256: str = ""
    summary: str = ""
    command: str = ""
    plugin: str

    def total_steps(self) -> dict[str, int]:
        """Return what replaces `steps` for a reader, who compares the cost of all the training."""
        if not self.earlier_steps:
            return {}
        last = self.steps or 0
        return {"steps": self.earlier_steps + last, "steps_of_last_run": last}


@dataclass
class Catalog:
    presets: list[Preset] = field(default_factory=list)
    weights: list[Shipped] = field(default_factory=list)

    def read(self, path: Path, plugin: str) -> list[str]:
        """Add the file's usable presets and weights, and return a message for each fault."""
        tables = read_toml(path)
        if unknown := set(tables) - {"preset", "weights", "gymnasium"}:
            raise ZooError(f"'{unknown.pop()}' is unknown. Use [[preset]] and [[weights]] tables.")
        presets = [
            validate(Preset, {**row, "plugin": plugin})
            for shared in tables.get("preset", [])
            for row in _for_each_agent(shared)
        ]
        weights = [validate(Shipped, {**w, "plugin": plugin}) for w in tables.get("weights", [])]
        taken = {*map(_key, self.presets), *map(_key, self.weights)}
        rows: list[Preset | Shipped] = [*presets, *weights]
        repeated = [row.name for row in rows if _key(row) in taken]
        self.presets += [preset for preset in presets if _key(preset) not in taken]
        for shipped in weights:
            shipped.file = path.parent / shipped.file
        self.weights += [w for w in weights if _key(w) not in taken and w.file.is_file()]
        missing = [str(w.file) for w in weights if not w.file.is_file()]
        faults = {"These files are missing": missing, "These names are taken": repeated}
        return [f"{fault}, and were left out: {', '.join(v)}." for fault, v in faults.items() if v]

    def preset(
        self,
        agent: str,
        env: str,
        family: Family | None,
        name: str | None,
        traits: Sequence[Trait] = (),
    ) -> Preset | None:
        """Return the named preset, or else the env's default, or else its spaces' fallback.

        If `family` is None, presets of every family match. Among fallbacks, one for the earliest of
        `traits` comes first.
        """
        patterns = [env.casefold(), f"{env.casefold().rpartition('/')[0]}/*", ""]
        for_agent = [preset for preset in self.presets if _same(preset.agent, agent)]
        fitting = [p for pattern in patterns for p in for_agent if _same(p.env or "", pattern)]
        if name is None:
            order = [*traits, None]
            suited = [p for p in fitting if family is None or p.spaces in (None, family)]
            defaults = [preset for preset in suited if preset.default and preset.when in order]
            return min(defaults, key=lambda p: (not p.env, order.index(p.when)), default=None)
        if named := next((p for p in fitting if _same(p.name, name)), None):
            return named
        if _same(name, "none"):
            return None
        advice = suggest(name, ["none", *(preset.name for preset in fitting)])
        raise ZooError(f"{agent} has no preset '{name}' for {env}. {advice}")

    def shipped(self, env: str | None) -> list[Shipped]:
        """Return the weights for one env, or for all, with each env's default first."""
        fitting = (w for w in self.weights if env is None or _same(w.env, env))
        return sorted(fitting, key=lambda w: (w.env.casefold(), not w.default, -w.score))


def _for_each_agent(row: Any) -> list[Any]:
    """Expand a preset that names a list of agents into one row for each."""
    agents = row.get("agent") if isinstance(row, dict) else None
    return [{**row, "agent": agent} for agent in agents] if isinstance(agents, list) else [row]


def _same(a: str, b: str) -> bool:
    return a.casefold() == b.casefold()


def _key(row: Preset | Shipped) -> str:
    return (f"{row.agent} {row.env} {row.name}" if isinstance(row, Preset) else row.name).casefold()


def catalog() -> Catalog:
    result = Catalog()
    for fault in result.read(CATALOG, "zoo"):
        log.warning("%s Reinstall zoo.", fault)
    for entry in registry().entries("catalog"):
        try:
            faults = result.read(Path(entry.target), entry.plugin.name)
        except (ZooError, TypeError) as error:
            faults = [str(error)]
        for fault in faults:
            entry.plugin.report(f"has a faulty catalog, {entry.target}. {fault}")
    return result
