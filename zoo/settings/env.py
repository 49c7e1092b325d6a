"""An env's settings: those that it declares, and those of the wrappers that zoo adds."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal

from gymnasium.vector import VectorEnv
from pydantic import Field

from zoo.settings.model import (
    Count,
    Settings,
    default_of,
    example_of,
    extended,
    setting_names,
    settings_class,
)
from zoo.settings.nested import as_tree, changed, like_default, refuse_typos
from zoo.settings.parsing import several


class WrapperSettings(Settings):
    """The settings that every env takes. An env with one of the same name applies it itself."""

    time_limit: Count = Field(default=0, ge=0)
    """Steps after which an episode is truncated, or 0 for no limit."""
    frame_stack: int = Field(default=1, ge=1, le=64)
    """How many of the latest observations the policy sees at once, with zeros before the first."""
    opponent: Any = None
    """Who plays the other players of a game: anything that --weights takes."""
    wrappers: Any = None
    """Wrappers, innermost first: names from `zoo list wrappers`, module:Class, or tables with a
    name and arguments."""
    action_masks: bool | None = None
    """Whether policies respect the env's action masks. If unset, they do wherever it has some."""
    cooperative: bool | None = None
    """Whether the players of a game are a team, and not rivals. If unset, random play decides."""
    roles: Literal["shared"] | dict[str, Any] | None = None
    """Which players of a game share a policy: shared for all, or a table of each role's players.
    If unset, those with the same spaces and the same name apart from a number do."""
    role: str | None = None
    """The one role to train or to play, while env.opponent plays the others."""
    vectorized: bool | None = None
    """With false, zoo steps single envs even if the env has a vector form."""


SHARED = "shared"
FOR_GAMES = "opponent", "cooperative", "roles", "role"
# A run records these only if they are set, as most envs have no use for them.
OPTIONAL = *FOR_GAMES, "wrappers", "action_masks", "vectorized"


def is_vector_env(target: Callable[..., Any]) -> bool:
    """Return True for the class of a vector env, or for a function that takes `num_envs`."""
    if isinstance(target, type):
        return issubclass(target, VectorEnv)
    return "num_envs" in inspect.signature(target).parameters


def env_settings_class(target: Callable[..., Any]) -> tuple[type[Settings], set[str]]:
    """Return the class of all of an env's settings, and the names of those that zoo applies."""
    declared = settings_class(target, skipped={"num_envs"} if is_vector_env(target) else ())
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
    """Move each key such as "config.duration" into the table "config", or into its default."""
    result = {key: value for key, value in values.items() if "." not in key}
    for name, changes in as_tree({k: v for k, v in values.items() if "." in k}, "env.").items():
        start = result.get(name, default_of(model, name))
        refuse_typos(changes, start, f"env.{name}.", also=example_of(model, name))
        result[name] = changed(start, changes, f"env.{name}.")
    return result


def refuse_env_typos(model: type[Settings], typed: Mapping[str, Any]) -> None:
    """Refuse a likely typo that `validate` would take: in a whole table, or for **kwargs.

    This is only for what the user has just typed. Settings from a file have to keep working.
    """
    given = {key.partition(".")[0]: None if "." in key else v for key, v in typed.items()}
    known = dict.fromkeys(setting_names(model))
    known |= {key: example_of(model, key) for key in known if isinstance(given.get(key), Mapping)}
    refuse_typos(given, known, "env.")


def as_arguments(model: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings as a constructor takes them, with a dataclass where its default is one."""
    return {
        key: like_default(v, default_of(model, key), f"env.{key}") if isinstance(v, dict) else v
        for key, v in values.items()
    }
