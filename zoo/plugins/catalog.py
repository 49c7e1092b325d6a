"""Presets and shipped weights: registry.toml, and the catalogs that plugins add."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from zoo.errors import ZooError, suggest
from zoo.plugins.registry import log, registry
from zoo.settings.model import validate
from zoo.spaces import Family
from zoo.storage.files import CATALOG, read_toml

Trait = Literal["contest", "turn-based", "team", "goal", "recurrent", "board", "huge", "large"]
Section = Literal["agent", "env", "run"]


class Scaled(BaseModel):
    """A number, or a list of them, that is `base` times a power of each of a task's sizes."""

    model_config = ConfigDict(extra="forbid")

    base: PositiveInt | PositiveFloat | list[PositiveInt | PositiveFloat]
    observations: float = 0  # the power of the count of numbers in an observation
    actions: float = 0  # that of the numbers in an action
    horizon: float = 0  # that of the steps in an episode
    least: int | float = 0
    most: int | float | None = None
    multiple: PositiveInt | PositiveFloat | None = None  # to which it is rounded
    log: bool = False  # True if the setting is the logarithm of all that

    def value(self, size: Callable[[str], int]) -> float | list[float]:
        """`size` is asked only for the sizes that matter, as one may take time to measure."""
        powers = self.model_dump(include={"observations", "actions", "horizon"})
        factor = math.prod(size(name) ** power for name, power in powers.items() if power)

        def rounded(base: float) -> float:
            step = self.multiple or (1 if isinstance(base, int) else base / 1000)
            nearest: float = round(max(round(base * factor / step), 1) * step, 12)
            bounded = min(max(nearest, self.least), self.most or math.inf)
            return round(math.log(bounded), 2) if self.log else bounded

        return list(map(rounded, self.base)) if isinstance(self.base, list) else rounded(self.base)


class Parent(BaseModel):
    """The preset that another extends. It has the same agent and env, unless these are given."""

    model_config = ConfigDict(extra="forbid")

    name: str
    agent: str | None = None
    env: str | None = None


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
    extends: Parent | str | list[Parent | str] = []
    settings: dict[Section, dict[str, Any]] = {}
    scaled: dict[Literal["agent", "run"], dict[str, Scaled]] = {}
    plugin: str

    def on_top_of(self, parent: "Preset") -> "Preset":
        """Return this preset, with those settings of `parent` that it gives no value itself."""
        inherited = parent.without(self.dotted_keys())
        merged = {
            kind: {name: old.get(name, {}) | new.get(name, {}) for name in old | new}
            for kind in ("settings", "scaled")
            for old, new in [(getattr(inherited, kind), getattr(self, kind))]
        }
        return self.model_copy(update=merged)

    def dotted_keys(self) -> set[str]:
        tables: list[tuple[str, Any]] = [*self.settings.items(), *self.scaled.items()]
        return {f"{name}.{key}" for name, table in tables for key in table}

    def without(self, keys: Collection[str]) -> "Preset":
        kept = {
            kind: {
                name: {key: value for key, value in table.items() if f"{name}.{key}" not in keys}
                for name, table in getattr(self, kind).items()
            }
            for kind in ("settings", "scaled")
        }
        return self.model_copy(update=kept)

    def sized(self, size: Callable[[str], int]) -> "Preset":
        """Return the preset for a task of these sizes, with no `scaled` settings left."""
        settings = dict(self.settings)
        for name, table in self.scaled.items():
            settings[name] = settings.get(name, {}) | {k: v.value(size) for k, v in table.items()}
        return self.model_copy(update={"settings": settings, "scaled": {}})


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
        orphans = []
        for preset in (each for each in presets if _key(each) not in taken):
            try:
                self.presets.append(self._extended(preset))
            except ZooError as error:
                orphans.append(f"{preset.name} ({error})")
        for shipped in weights:
            shipped.file = path.parent / shipped.file
        self.weights += [w for w in weights if _key(w) not in taken and w.file.is_file()]
        missing = [str(w.file) for w in weights if not w.file.is_file()]
        faults = {"These files are missing": missing, "These names are taken": repeated}
        faults["These presets extend one that is not defined before them"] = orphans
        return [f"{fault}, and were left out: {', '.join(v)}." for fault, v in faults.items() if v]

    def _extended(self, preset: Preset) -> Preset:
        """Of several parents, a later one overrides an earlier one."""
        parents = preset.extends if isinstance(preset.extends, list) else [preset.extends]
        for given in reversed(parents):
            parent = Parent(name=given) if isinstance(given, str) else given
            env = preset.env or "" if parent.env is None else parent.env
            if found := self.preset(parent.agent or preset.agent, env, None, parent.name):
                preset = preset.on_top_of(found)
        return preset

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
