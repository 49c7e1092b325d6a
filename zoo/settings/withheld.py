"""The mark that stands in shared files for a value that was not published."""

from collections.abc import Mapping
from typing import Any

from zoo.errors import ZooError

WITHHELD = "<withheld>"


def withheld_in(value: Any, name: str) -> list[str]:
    """Return the dotted names, from `name` down, of the settings that hold the mark.

    A list counts as one setting, as --set cannot reach into it.
    """
    if isinstance(value, Mapping):
        return [found for key, v in value.items() for found in withheld_in(v, f"{name}.{key}")]
    if isinstance(value, list | tuple):
        return [name] if any(withheld_in(each, name) for each in value) else []
    return [name] if isinstance(value, str) and value == WITHHELD else []


def is_within(name: str, outer: str) -> bool:
    """Return True if the dotted `name` is `outer`, or a part of it."""
    return f"{name}.".startswith(f"{outer}.")


def require_supplied(settings: Mapping[str, Any], section: str) -> None:
    """Refuse withheld settings, except those that a dotted key such as "config.token" replaces."""
    dotted = {f"{section}.{key}": value for key, value in settings.items() if "." in key}
    supplied = [name for name, value in dotted.items() if not withheld_in(value, name)]
    missing = [
        name
        for name in withheld_in(settings, section)
        if not any(is_within(name, each) for each in supplied)
    ]
    if missing:
        flags = " ".join(f"--set {name}=VALUE" for name in missing)
        raise ZooError(
            f"These shared weights or settings leave out {', '.join(missing)}. Supply your own "
            f"with {flags}. In Python, pass them in `settings`, or to `zoo.load(WEIGHTS).make_env`."
        )
