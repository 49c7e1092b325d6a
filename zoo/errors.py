"""Errors that a user can fix."""

import sysconfig
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path


class ZooError(Exception):
    """A user's mistake. The message names the cause and the fix, and the CLI exits with 2."""


class StorageError(ZooError):
    """A full disk, a missing permission or a locked folder. The settings are not the cause."""


def suggest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return advice for an unknown name: its nearest match, `otherwise`, or all known names."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return otherwise or f"Choose from: {', '.join(sorted(by_folded.values())) or '(none)'}."


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def with_place(error: BaseException) -> str:
    """Return `one_line`, with the user's file and line that led to the error, or else the last."""
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return one_line(error)
    libraries = *map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parent), "<"
    frame = next((f for f in frames[::-1] if not f.filename.startswith(libraries)), frames[-1])
    code = f": {frame.line}" if frame.line and not str(error) else ""
    return f"{one_line(error)}, in line {frame.lineno} of {frame.filename}{code}"


def require_extra(module: str, user: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ZooError(
            f"{user} needs {module}. Install it from zoo's folder with: pip install '.[{extra}]'"
        )
