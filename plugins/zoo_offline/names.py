"""Names that users choose: as parts of paths, and as selectors."""

import re
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import zoo
from zoo.commands import several, suggest


def slug(name: str) -> str:
    """What every file system takes, and Minari's ids too: epsilon:0.3 is epsilon-0_3."""
    return re.sub(r"[^\w-]+", "-", name.replace(".", "_"))[-120:] or "unnamed"


def require_distinct(names: Sequence[str], what: str, fix: str) -> None:
    """They must differ as file names, on a file system that ignores letter case too."""
    slugs = [slug(name).casefold() for name in names]
    for index, name in enumerate(names):
        if slugs[index] in slugs[:index]:
            raise zoo.ZooError(f"The {what} '{name}' comes up twice. {fix}")


class Filed(Protocol):
    @property
    def behavior(self) -> str: ...
    @property
    def id(self) -> int: ...


F = TypeVar("F", bound=Filed)


def selected(items: list[F], behavior: Any, dataset_id: Any) -> list[F]:
    """Those under any of these behaviour policies and ids. Each selector has to match some."""
    for key, wanted in (("behavior", behavior), ("id", dataset_id)):
        there = [str(getattr(item, key)) for item in items]
        names = [str(name).casefold() for name in several(wanted)]
        if strange := [name for name in names if name not in map(str.casefold, there)]:
            what = "behaviour policy" if key == "behavior" else "id"
            raise zoo.ZooError(f"No dataset has the {what} '{strange[0]}'. {suggest('', there)}")
        items = [
            x for x, own in zip(items, there, strict=True) if not names or own.casefold() in names
        ]
    return items
