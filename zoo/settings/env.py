"""An env's settings: those that it declares, and those of the wrappers that zoo adds."""

from collections.abc import Callable
from typing import Any

from pydantic import Field

from zoo.settings.model import Count, Settings, extended, settings_class


class WrapperSettings(Settings):
    """The settings that every env takes. An env with one of the same name applies it itself."""

    time_limit: Count = Field(default=0, ge=0)
    """Steps after which an episode is truncated, or 0 for no limit."""
    frame_stack: int = Field(default=1, ge=1, le=64)
    """How many of the latest observations the policy sees at once, with zeros before the first."""
    opponent: Any = None
    """The opponent in a two-player game: anything that --weights takes."""


def env_settings_class(target: Callable[..., Any]) -> tuple[type[Settings], set[str]]:
    """Return the class of all of an env's settings, and the names of those that zoo applies."""
    declared = settings_class(target)
    added: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in WrapperSettings.model_fields.items()
        if name not in declared.model_fields
    }
    return extended(declared, added), set(added)
