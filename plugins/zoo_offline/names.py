"""Turns the names that users choose into file names, and selects datasets by name and id."""

import re
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import zoo
from zoo.commands import several, suggest

HUMAN = "human"  # the behaviour policy of play at the keyboard


def slug(name: str) -> str:
    """Return a name that is valid as a file name and a Minari id: epsilon-0_3 for epsilon:0.3."""
    return re.sub(r"[^\w-]+", "-", name.replace(".", "_"))[-120:] or "unnamed"


def require_distinct(names: Sequence[str], what: str, fix: str) -> None:
    """Refuse names that would be the same file name, even if only when case is ignored."""
    slugs = [slug(name).casefold() for name in names]
    for index, name in enumerate(names):
        if slugs[index] in slugs[:index]:
            raise zoo.ZooError(f"The {what} '{name}' comes up twice. {fix}")


class DatasetKey(Protocol):
    @property
    def behavior(self) -> str: ...
    @property
    def id(self) -> int: ...


Keyed = TypeVar("Keyed", bound=DatasetKey)


def selected(items: list[Keyed], behavior: Any, dataset_id: Any) -> list[Keyed]:
    """Return the items with any of these behaviour policies and ids. Each must match an item."""
    for key, selectors in (("behavior", behavior), ("id", dataset_id)):
        available = [str(getattr(item, key)) for item in items]
        names = [str(name).casefold() for name in several(selectors)]
        if unknown := [name for name in names if name not in map(str.casefold, available)]:
            what = "behaviour policy" if key == "behavior" else "id"
            raise zoo.ZooError(
                f"No dataset has the {what} '{unknown[0]}'. {suggest('', available)}"
            )
        items = [
            x
            for x, value in zip(items, available, strict=True)
            if not names or value.casefold() in names
        ]
    return items
