"""The three sections of a run's settings: agent, env and run."""

from collections.abc import Mapping, Sequence
from typing import Any

from zoo.errors import ZooError, suggest

Sections = dict[str, dict[str, Any]]
SECTIONS = ("agent", "env", "run")


def sections(settings: Mapping[str, Any] | None) -> Sections:
    """Group `{"env.size": 8}` or `{"env": {"size": 8}}` by section. All three are present."""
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
    """Flatten sections into keys such as "env.size"."""
    return {f"{name}.{key}": value for name in settings for key, value in settings[name].items()}


def env_section(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the env's settings and refuse all others, for a command that does not train."""
    grouped = sections(settings)
    if unused := [f"{section}.{key}" for section in ("agent", "run") for key in grouped[section]]:
        raise ZooError(f"{unused[0]} only applies to training. This command takes only env.*.")
    return grouped["env"]


def merge(layers: Sequence[Sections]) -> Sections:
    """Merge layers of settings. A later layer overrides an earlier one."""
    return {name: {k: v for layer in layers for k, v in layer[name].items()} for name in SECTIONS}
