"""Reads and writes whole files."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any
from zlib import crc32

from zoo.errors import StorageError, ZooError

StrPath = str | os.PathLike[str]
PARTIAL = ".partial-"

# A wheel holds registry.toml inside the package; a checkout has it beside the package.
_INSIDE, _BESIDE = (folder / "registry.toml" for folder in Path(__file__).parents[1:3])
CATALOG = _INSIDE if _INSIDE.exists() else _BESIDE


def user_path(path: StrPath) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on "~name")


def inside(folder: Path, relative: StrPath) -> Path:
    """Return `folder / relative`, and refuse it if a link leads out of `folder`."""
    path = folder / relative
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise ZooError(f"A link leads {path} out of {folder}. Replace the link by a copy.")
    return path


def next_free(name: str, suffix: str) -> Path:
    """Return the first of runs/NAME-1, runs/NAME-2 and so on, plus `suffix`, that is unused."""
    paths = (Path("runs", f"{slug(name)}-{number}{suffix}") for number in count(1))
    return next(path for path in paths if not path.exists())


def slug(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-")


def fingerprint(text: str) -> str:
    """Return a hash of eight hex digits, which keeps shortened names distinct."""
    return f"{crc32(text.encode()):08x}"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError`, such as a full disk or a missing permission, into a `StorageError`."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. Make room or choose another place."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once it is completely written to disk."""
    partial = path.with_name(PARTIAL + path.name)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)  # a link would lead the write elsewhere
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_csv(table: Any, path: Path) -> None:
    """Write a table as CSV, and escape text that a spreadsheet would run as a formula."""

    def as_text(cell: object) -> object:
        return re.sub(r"^(?=[=+@\s-])", "'", cell) if isinstance(cell, str) else cell

    with replacing(path) as partial:
        table.map(as_text).rename(columns=as_text).to_csv(partial, index=False)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ZooError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise ZooError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ZooError(
            f"{path} is not valid TOML: {error}. Lines look like `steps = 1000` or "
            '`device = "cpu"`, under [agent], [env] or [run]. A path with backslashes needs '
            "single quotes."
        ) from error
