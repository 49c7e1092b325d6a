"""An env's settings: those that it declares, and those of the wrappers that zoo adds."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from pydantic import Field

from zoo.errors import ZooError
from zoo.settings.model import Count, Settings, extended, settings_class
from zoo.settings.parsing import several


class WrapperSettings(Settings):
    """The settings that every env takes. An env with one of the same name applies it itself."""

    time_limit: Count = Field(default=0, ge=0)
    """Steps after which an episode is truncated, or 0 for no limit."""
    frame_stack: int = Field(default=1, ge=1, le=64)
    """How many of the latest observations the policy sees at once, with zeros before the first."""
    opponent: Any = None
    """The opponent in a two-player game: anything that --weights takes."""
    wrappers: Any = None
    """Wrappers, innermost first: names from `zoo list wrappers`, module:Class, or tables with a
    name and arguments."""
    action_masks: bool | None = None
    """Whether policies respect the env's action masks. If unset, they do wherever it has some."""
    cooperative: bool | None = None
    """Whether the two players of a game are a team, and not opponents. If unset, their rewards
    in random play decide."""


# A run records these only if they are set, as most envs have no use for them.
OPTIONAL = "opponent", "wrappers", "action_masks", "cooperative"


def env_settings_class(target: Callable[..., Any]) -> tuple[type[Settings], set[str]]:
    """Return the class of all of an env's settings, and the names of those that zoo applies."""
    declared = settings_class(target)
    added: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in WrapperSettings.model_fields.items()
        if name not in declared.model_fields
    }
    return extended(declared, added), set(added)


def wrapper_entries(value: Any) -> list[Any]:
    """Return the items of env.wrappers, which may be one item, a list, or names between commas."""
    if isinstance(value, str):
        return [name.strip() for name in value.strip("[]").split(",") if name.strip()]
    return several(value)


def with_nested(model: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    """Move each key such as "config.duration" into the dict "config", or into its default."""
    result = {key: value for key, value in values.items() if "." not in key}
    for key in (key for key in values if "." in key):
        name, *path, last = key.split(".")
        field = model.model_fields.get(name)
        default = field.default if field and not field.is_required() else None
        table = result[name] = deepcopy(result.get(name, default)) or {}
        for part in path:
            table = table.setdefault(part, {}) if isinstance(table, dict) else None
        if not isinstance(table, dict):
            raise ZooError(f"env.{key} reaches into a value that is not a table.")
        table[last] = values[key]
    return result
