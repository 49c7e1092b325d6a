"""Loads the plugins and keeps what they register, by kind and name."""

import logging
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import gymnasium
import pluggy

from zoo.errors import ZooError, one_line, suggest
from zoo.plugins import hookspecs, imports

log = logging.getLogger("zoo")

DISTRIBUTION = "zoo-rl"
DISABLE = "ZOO_DISABLE_PLUGINS"
PLURALS = {
    "agent": "agents",
    "env": "envs",
    "wrapper": "wrappers",
    "backend": "backends",
    "buffer": "buffers",
    "pool": "pools",
    "head": "heads",
    "network": "networks",
    "policy": "policies",
    "importer": "importers",
    "reader": "readers",
    "analysis": "analyses",
    "tracker": "trackers",
    "command": "commands",
    "catalog": "catalogs",
}
# The kinds that `module:Name` may name, and what it then is. Envs and wrappers have other rules.
FROM_MODULES = {
    "network": "torch module, or function that builds one,",
    **{
        kind: f"subclass of zoo.{kind.title()}"
        for kind in ("agent", "policy", "buffer", "pool", "head", "backend", "tracker")
    },
}
OWN_COMMANDS: set[str] = set()  # the CLI fills this in


@dataclass
class Plugin:
    name: str
    package: str
    version: str
    summary: str = ""
    disabled: bool = False
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"plugin '{self.name}' of the package {self.package}"

    def report(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
            log.warning("The %s %s", self, problem)


@dataclass(frozen=True)
class Entry:
    """One registered name. Its target is imported only when it is used."""

    kind: str
    plugin: Plugin
    name: str
    target: Any
    summary: str = ""
    vector: str | Callable[..., object] | None = None
    scripted: Mapping[str, Any] = field(default_factory=dict)
    held_out: Collection[str] = ()  # scripted players that play only where they are named
    alias: Mapping[str, Any] | None = None  # settings, with which it stands for the env `target`
    option: tuple[str, str] | None = None  # an importer's argument: its name and its help
    listed_only: bool = False  # it is for `zoo list`, and `zoo_find_env` gives the env itself

    def load(self, target: object = None) -> Any:
        """Import this entry's target, or another of its import strings."""
        target = target or self.target
        try:
            return pkgutil.resolve_name(target) if isinstance(target, str) else target
        except Exception as error:
            raise ZooError(
                f"The {self.kind} '{self.name}' from the {self.plugin} failed to import "
                f"({one_line(error)}). Repair or reinstall that package."
            ) from error


class Registry:
    """The plugins and their entries. A failing plugin is reported, and the others keep working."""

    def __init__(self) -> None:
        self.plugins: list[Plugin] = []
        self._manager = pluggy.PluginManager("zoo")
        self._manager.add_hookspecs(hookspecs)
        self._owners: dict[object, Plugin] = {}
        self._entries: dict[str, dict[str, Entry]] = {}
        self._unloaded: list[tuple[Plugin, EntryPoint]] = []
        self._disabled = ""  # the value of ZOO_DISABLE_PLUGINS that applies
        self.discover()

    def discover(self) -> bool:
        """Add the plugins that have been installed since the last call. Return True if any."""
        known = {(plugin.package, plugin.name) for plugin in self.plugins}
        points = [p for p in entry_points(group="zoo") if (_package(p), p.name) not in known]
        # Built-ins load first, so that a third party can never take over one of their names.
        for point in sorted(points, key=lambda p: (_package(p) != DISTRIBUTION, p.name)):
            plugin = Plugin(point.name, _package(point), point.dist.version if point.dist else "")
            self.plugins.append(plugin)
            self._unloaded.append((plugin, point))
        if points:
            self._load_enabled()
        self._follow_variable()
        return bool(points)

    def _follow_variable(self) -> None:
        if self._disabled != os.environ.get(DISABLE, ""):
            self._load_enabled()

    def _load_enabled(self) -> None:
        self._disabled = os.environ.get(DISABLE, "")
        off = {_normalized(name) for name in self._disabled.split(",")}
        for plugin in self.plugins:
            plugin.disabled = bool(off & {_normalized(plugin.name), _normalized(plugin.package)})
        self._entries.clear()
        enabled = [(plugin, point) for plugin, point in self._unloaded if not plugin.disabled]
        self._unloaded = [(plugin, point) for plugin, point in self._unloaded if plugin.disabled]
        for plugin, point in enabled:
            self.add(plugin, point.load)

    def add(self, plugin: Plugin, load: Callable[[], object]) -> None:
        name = f"{plugin.package}:{plugin.name}"
        try:
            module = load()
            self._manager.register(module, name)
        except (Exception, SystemExit) as error:
            if self._manager.has_plugin(name):
                self._manager.unregister(name=name)
            plugin.report(f"failed to load ({one_line(error)}).")
            return
        self._owners[module] = plugin
        self._entries.clear()
        plugin.summary = (module.__doc__ or "").strip().partition("\n")[0]
        known = [hook for hook in dir(hookspecs) if hook.startswith("zoo_")]
        callers = self._manager.get_hookcallers(module) or []
        for hook in callers:
            optional = all(i.optionalhook for i in hook.get_hookimpls() if i.plugin is module)
            if not hook.has_spec() and not optional:
                plugin.report(f"has an unknown hook '{hook.name}'. {suggest(hook.name, known)}")
        for unmarked in set(known) & set(dir(module)) - {hook.name for hook in callers}:
            plugin.report(f"defines {unmarked} without @zoo.hookimpl, so it is never called.")

    def call(self, hook: str, **arguments: Any) -> None:
        """Call a hook that registers nothing."""
        self._follow_variable()
        self._call(hook, "", {}, arguments)

    def _call(
        self, hook: str, kind: str, added: dict[str, Entry], arguments: Mapping[str, Any]
    ) -> dict[str, Entry]:
        """Call a hook on each plugin separately, and return `added` with their entries of `kind`.

        The order is that of loading, as pluggy's `trylast` could put a third party first.
        """
        impls, loaded = getattr(self._manager.hook, hook).get_hookimpls(), list(self._owners)
        for impl in sorted(impls, key=lambda impl: loaded.index(impl.plugin)):
            if hook == "zoo_find_env" and arguments["name"].casefold() in added:
                break
            if (plugin := self._owners[impl.plugin]).disabled:
                continue
            offered = {**arguments, "register": partial(self._register, added, kind, plugin)}
            try:
                named = {name: offered[name] for name in impl.kwargnames if name in offered}
                impl.function(*(offered[name] for name in impl.argnames), **named)
            except Exception as error:
                if hook == "zoo_find_env" and isinstance(error, ZooError):
                    raise  # the name is this plugin's, and it says why the env cannot be had
                plugin.report(f"failed in {hook} ({one_line(error)}).")
        return added

    def _register(
        self,
        added: dict[str, Entry],
        kind: str,
        plugin: Plugin,
        name: str,
        target: object,
        summary: str = "",
        **extra: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise TypeError(f"register takes the {kind}'s name first, as text, and got {name!r}")
        if kind == "command" and name.casefold() in OWN_COMMANDS:
            plugin.report(f"reuses the command name '{name}', which belongs to zoo.")
            return
        if not isinstance(summary, str):
            raise TypeError(f"the summary of '{name}' has to be text, and is {summary!r}")
        if not isinstance(extra.get("scripted", {}), Mapping):
            raise TypeError(f"`scripted` of '{name}' has to be a dict from names to policies")
        if not set(extra.get("held_out", ())) <= set(extra.get("scripted", ())):
            raise TypeError(f"`held_out` of '{name}' has to be a list of names from `scripted`")
        if kind == "env" and plugin.package != DISTRIBUTION and _is_gymnasium_env(name):
            plugin.report(f"reuses the env name '{name}', which belongs to Gymnasium.")
            return
        if "vector" in extra:
            extra["vector"] = by_name(extra["vector"])
        entry = Entry(kind, plugin, name, by_name(target), summary, **extra)
        holder = added.setdefault(name.casefold(), entry)
        if holder is not entry:
            plugin.report(f"reuses the {kind} name '{name}' of the {holder.plugin}.")

    def entries(self, kind: str) -> list[Entry]:
        return [entry for entry in self._registered(kind).values() if entry.alias is None]

    def _registered(self, kind: str) -> dict[str, Entry]:
        if kind not in PLURALS:
            raise ZooError(f"Unknown kind '{kind}'. {suggest(kind, PLURALS)}")
        self._follow_variable()
        if kind not in self._entries:
            added = self._entries[kind] = {}  # a hook may look up what an earlier one registered
            return self._call(f"zoo_register_{PLURALS[kind]}", kind, added, {})
        return self._entries[kind]

    def load_all(self) -> None:
        """Call every `zoo_register_*` hook, so that all faults are reported."""
        for kind in PLURALS:
            self.entries(kind)

    def find(self, kind: str, name: str) -> Entry | None:
        """Return the entry with this name in any letter case, or None."""
        entry = self._registered(kind).get(name.casefold())
        if kind in FROM_MODULES and ":" in name:
            return _from_module(kind, name)
        if kind == "env" and (entry is None or entry.listed_only):
            # What a plugin finds is not kept: an id can be registered again, and a class redefined.
            return self._call("zoo_find_env", kind, {}, {"name": name}).get(name.casefold())
        return entry

    def entry_of(self, kind: str, cls: type) -> Entry | None:
        """Return the entry that registers exactly this class, without importing other plugins."""
        for entry in self.entries(kind):
            if entry.target is cls or (_may_name(entry.target, cls) and entry.load() is cls):
                return entry
        return None

    def get(self, kind: str, name: str, also: Iterable[str] = ()) -> Entry:
        """Return the entry, or raise an error that suggests the nearest name here or in `also`."""
        if entry := self.find(kind, name):
            return entry
        if self.discover():
            return self.get(kind, name, also)
        if kind == "env" and (reason := _why_no_env(name)):
            raise ZooError(reason)
        if kind in FROM_MODULES and ":" in name:
            module, _, rest = name.partition(":")
            raise ZooError(f"{module} has no {FROM_MODULES[kind]} called '{rest}'.")
        known = [*also, *(entry.name for entry in self.entries(kind))]
        in_family = [k for k in known if "/" in k and _bare(k.partition("/")[2]) == _bare(name)]
        fallback = f"`zoo list {PLURALS[kind]}` shows the known names."
        advice = f"Did you mean '{in_family[0]}'?" if in_family else suggest(name, known, fallback)
        if kind == "env" and re.search(r"-v\d+$", name):
            advice += f" If a module registers it, write MODULE:{name}, or add --import MODULE."
        if any(plugin.problems or plugin.disabled for plugin in self.plugins):
            advice += " A plugin is broken or turned off: see `zoo list plugins`."
        raise ZooError(f"Unknown {kind} '{name}'. {advice}")


def _from_module(kind: str, name: str) -> Entry | None:
    imports.require_named(kind, name, named := imports.named())
    found, module = imports.attribute(name), name.partition(":")[0]
    is_of_kind = isinstance(found, type) and getattr(found, "plugin_kind", None) == kind
    if kind == "network" and callable(found):
        bases = getattr(found, "__mro__", ())
        is_module = any(base.__module__ == "torch.nn.modules.module" for base in bases)
        if not (is_module or name in named):  # calling it could do anything
            raise imports.refusal(kind, name, name)
        is_of_kind = True
    return Entry(kind, Plugin(module, module, ""), name, found) if is_of_kind else None


def _why_no_env(name: str) -> str:
    """Return why no plugin found this env, if there is more to say than that it is unknown."""
    module, _, env_id = name.rpartition(":")
    old = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    old = getattr(old, "env_specs", old)  # it became a plain dict in Gym 0.24
    if env_id in old and env_id not in gymnasium.registry:
        return (
            f"'{env_id}' is in the registry of old Gym, and zoo uses Gymnasium's. Register it with "
            f"gymnasium.register, or install shimmy and name a function of yours that returns "
            f"shimmy.GymV26CompatibilityV0({env_id!r}). If the env's step returns four values, use "
            "GymV21CompatibilityV0."
        )
    return f"{module} has no class '{env_id}' and registers no such id." if module else ""


def by_name(target: Any) -> Any:
    """Return a class's import string if it has one, as that follows a reload of its module."""
    if not isinstance(target, type):
        return target
    module = sys.modules.get(target.__module__)
    is_in_module = getattr(module, target.__qualname__, None) is target
    return f"{target.__module__}:{target.__qualname__}" if is_in_module else target


def _may_name(target: object, cls: type) -> bool:
    """Return True if `target` is an import string with the package and the name of `cls`."""
    if not isinstance(target, str):
        return False
    same_package = imports.package(target) == imports.package(cls.__module__)
    return same_package and target.endswith(cls.__name__)


def _is_gymnasium_env(name: str) -> bool:
    return any(
        spec.id.casefold() == name.casefold() and str(spec.entry_point).startswith("gymnasium.")
        for spec in gymnasium.registry.values()
    )


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


def _bare(name: str) -> str:
    return _normalized(name).replace("-", "")


def _normalized(name: str) -> str:
    return name.strip().casefold().replace("_", "-")


@cache
def registry() -> Registry:
    return Registry()


def lookup(kind: str, name: str) -> Any:
    """Return the class registered as `name`, as in `lookup("buffer", "rollout")`."""
    return registry().get(kind, name).load()
