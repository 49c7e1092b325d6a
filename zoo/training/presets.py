"""Chooses a run's preset. A subclass of an agent inherits that agent's."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from zoo.errors import ZooError
from zoo.plugins.catalog import Preset, catalog
from zoo.plugins.registry import DISTRIBUTION, Entry, registry
from zoo.settings.sections import SECTIONS, Sections, sections
from zoo.spaces import Family
from zoo.training.agents import agent_class


def lineage(agent: Entry) -> list[Entry]:
    """Return the agent and its registered ancestors, up to the first that zoo ships.

    Each of those has presets of its own: `ppo` is a subclass of `a2c`, and gets none of its.
    """
    entries = [agent]
    for base in agent_class(agent).__mro__[1:]:
        if entries[-1].plugin.package == DISTRIBUTION:
            break
        if entry := registry().entry_of("agent", base):
            entries.append(entry)
    return entries


def find_preset(agent: Entry, env: str, family: Family | None, name: str | None) -> Preset | None:
    """Return the named or the default preset of the agent, or else of its nearest ancestor."""
    presets, (*nearer, furthest) = catalog(), lineage(agent)
    for owner in nearer:
        with suppress(ZooError):  # an ancestor may have one of that name
            if preset := presets.preset(owner.name, env, family, name):
                return _for_subclass(preset, owner, agent)
    preset = presets.preset(furthest.name, env, family, name)
    return preset and _for_subclass(preset, furthest, agent)


def _for_subclass(preset: Preset, owner: Entry, agent: Entry) -> Preset:
    """Leave out the settings that the subclass lacks, or has given defaults of its own."""
    theirs, ours = (agent_class(each).Settings.model_fields for each in (owner, agent))
    changed = [key for key in theirs if key not in ours or ours[key].default != theirs[key].default]
    kept = {k: v for k, v in preset.settings.get("agent", {}).items() if k not in changed}
    return preset.model_copy(update={"settings": preset.settings | {"agent": kept}})


def settings_of(preset: Preset | None) -> Sections:
    return sections(preset.model_dump()["settings"] if preset else {})


@contextmanager
def blaming(preset: Preset | None, given: Sections) -> Iterator[None]:
    """Make an error about a setting that the user never typed name its preset."""
    try:
        yield
    except ZooError as error:
        preset_settings = settings_of(preset)
        keys = {
            f"{name}.{key}"
            for name in SECTIONS
            for key in preset_settings[name].keys() - given[name]
        }
        named = re.search(r"\b(agent|env|run)\.\w+", str(error))
        if not (preset and named and named[0] in keys):
            raise
        raise ZooError(
            f"{error} That setting is from the preset '{preset.name}' of {preset.plugin}, which "
            "`--preset none` leaves out."
        ) from error
