"""Chooses a run's preset. An agent's subclass inherits its presets."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypedDict

from zoo.errors import ZooError
from zoo.plugins.catalog import Preset, Trait, catalog
from zoo.plugins.registry import DISTRIBUTION, Entry, registry
from zoo.settings.sections import SECTIONS, Sections, dotted, sections
from zoo.spaces import Family
from zoo.training.agents import agent_class


class KeptPreset(TypedDict):
    """A preset as it was when settings were stored. It is plain data, for a worker process."""

    name: str | None
    settings: Sections
    """Only a section that is missing here comes from today's preset."""
    is_named: bool
    """False if zoo chose it, and True if --preset or --config did."""


PresetLike = str | KeptPreset | None


def lineage(agent: Entry) -> list[Entry]:
    """Return the agent and its registered ancestors, up to the first that zoo ships.

    Built-in agents inherit no presets: `ppo` subclasses `a2c`, but does not use those of `a2c`.
    """
    entries = [agent]
    for base in agent_class(agent).__mro__[1:]:
        if entries[-1].plugin.package == DISTRIBUTION:
            break
        if entry := registry().entry_of("agent", base):
            entries.append(entry)
    return entries


def find_preset(
    agent: Entry, env: str, family: Family | None, name: PresetLike, traits: Sequence[Trait] = ()
) -> Preset | None:
    """Return the named or the default preset of the agent, or else of its nearest ancestor."""
    if isinstance(name, dict):
        return _completed(name, agent, env, family, traits)
    presets, owners = catalog(), lineage(agent)
    for owner in owners:
        try:
            if preset := presets.preset(owner.name, env, family, name, traits):
                return _for_subclass(preset, owner, agent)
        except ZooError:
            if owner is owners[-1]:  # no ancestor is left that could have a preset of this name
                raise
    return None


def _completed(
    kept: KeptPreset, agent: Entry, env: str, family: Family | None, traits: Sequence[Trait]
) -> Preset:
    """Return the kept preset. What it lacks comes from today's of that name, or the default."""
    preset = None
    if kept["settings"].keys() != set(SECTIONS):
        preset = find_preset(agent, env, family, None, traits)
        with suppress(ZooError):
            preset = find_preset(agent, env, family, kept["name"], traits)
    if preset is None:
        name = kept["name"] or "none"
        preset = Preset(name=name, agent=agent.name, plugin="the stored run")
    scaled = {name: table for name, table in preset.scaled.items() if name not in kept["settings"]}
    settings = settings_of(preset) | kept["settings"]
    return preset.model_copy(update={"settings": settings, "scaled": scaled})


def _for_subclass(preset: Preset, owner: Entry, agent: Entry) -> Preset:
    """Leave out the settings that the subclass lacks, or has given defaults of its own."""
    parent, child = (agent_class(each).Settings for each in (owner, agent))
    added = [cls for cls in child.__mro__ if cls not in parent.__mro__]
    changed = {name for cls in added for name in vars(cls).get("_declared", ())}
    changed |= parent.model_fields.keys() - child.model_fields.keys()
    return preset.without({f"agent.{name}" for name in changed})


def settings_of(preset: Preset | None) -> Sections:
    return sections(preset.model_dump()["settings"] if preset else {})


@contextmanager
def naming_preset(preset: Preset | None, chosen: Sections) -> Iterator[None]:
    """Add the preset's name to an error about a setting that came from the preset."""
    try:
        yield
    except ZooError as error:
        keys = dotted(settings_of(preset)).keys() - dotted(chosen).keys()
        named = re.search(r"(?<!--set )\b(agent|env|run)\.\w+", str(error))  # not as advice
        if not (preset and named and named[0] in keys):
            raise
        raise ZooError(
            f"{error} That setting is from the preset '{preset.name}' of {preset.plugin}, which "
            "`--preset none` leaves out."
        ) from error
