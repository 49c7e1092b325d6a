"""Reads and writes metrics.jsonl. Resuming truncates it to the size that the checkpoint records."""

import json
import logging
import os
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from zoo.errors import ZooError
from zoo.storage.files import replacing, writing
from zoo.storage.run_folder import METRICS, require_run

COLUMNS = {"kind", "steps", "metrics"}

log = logging.getLogger("zoo")


class MetricsLog:
    def __init__(self, folder: Path) -> None:
        self._path = folder / METRICS
        with writing(self._path):
            self._file = self._path.open("ab")

    def append(self, row: Mapping[str, Any]) -> None:
        with writing(self._path):
            self._file.write(json.dumps(row).encode() + b"\n")
            self._file.flush()

    def sync(self) -> int:
        """Flush every row to disk, and return the file's size."""
        with writing(self._path):
            os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        with suppress(OSError):  # `append` has already reported it
            self._file.close()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    require_run(folder)
    return list(_rows(_read(folder / METRICS), folder / METRICS))


def cut_back(folder: Path, size: int) -> int:
    """Truncate the log to the complete rows within `size` bytes, and return its new size.

    Sizes count the log as zoo wrote it, and git or an editor may have changed its line ends since.
    """
    kept = b""
    if (path := folder / METRICS).exists():
        kept = _read(path).removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")[:size]
        kept = kept[: kept.rfind(b"\n") + 1]
        list(_rows(kept, path))  # report damage now, and not when training has ended
        with replacing(path) as partial:
            partial.write_bytes(kept)
    if len(kept) < size:
        log.warning("%s lacks rows from before the checkpoint, so its curves have a gap.", path)
    return len(kept)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ZooError(f"{path} is missing or damaged ({error}). Get a fresh copy.") from error


def _rows(content: bytes, path: Path) -> Iterator[dict[str, Any]]:
    """Parse the complete rows. Text after the last newline is a row that is still being written."""
    for number, line in enumerate(content.split(b"\n")[:-1], 1):
        if not line.strip():
            continue
        try:
            if not (isinstance(row := json.loads(line), dict) and row.keys() >= COLUMNS):
                raise ValueError("the line is not a row of metrics")
        except (ValueError, RecursionError) as error:
            raise ZooError(
                f"{path} is damaged in line {number}. Get a fresh copy. A run also resumes "
                "without that file."
            ) from error
        yield row
