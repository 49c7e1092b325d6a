"""The three sections of a run's settings: agent, env and run."""

from collections.abc import Mapping, Sequence
from typing import Any

from zoo.errors import ZooError, suggest

Sections = dict[str, dict[str, Any]]
SECTIONS = ("agent", "env", "run")


def sections(settings: Mapping[str, Any] | None) -> Sections:
    """Both `{"env.size": 8}` and `{"env": {"size": 8}}` as the latter, with every section."""
    result: Sections = {name: {} for name in SECTIONS}
    for key, value in (settings or {}).items():
        section, _, name = key.strip().partition(".")
        if not (name or isinstance(value, Mapping)):
            raise ZooError(
                f"The setting '{key}' needs one of three sections: agent.{key}, env.{key} or "
                f"run.{key}. `zoo info NAME` lists an agent's or an env's settings."
            )
        if section.lower() not in SECTIONS:
            raise ZooError(f"Unknown section '{section}'. {suggest(section, SECTIONS)}")
        result[section.lower()] |= {name: value} if name else value
    return result


def dotted(settings: Sections) -> dict[str, Any]:
    """The other way round: with keys such as "env.size"."""
    return {f"{name}.{key}": value for name, own in settings.items() for key, value in own.items()}


def env_section(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """The env's settings, for a command that trains nothing."""
    given = sections(settings)
    if unused := [f"{section}.{key}" for section in ("agent", "run") for key in given[section]]:
        raise ZooError(f"{unused[0]} only applies to training. Here, set env.* alone.")
    return given["env"]


def merge(layers: Sequence[Sections]) -> Sections:
    """Return the layers as one, in which the last to name a setting wins."""
    return {name: {k: v for layer in layers for k, v in layer[name].items()} for name in SECTIONS}
