"""metrics.jsonl. A checkpoint notes its size, and resuming cuts off what came after."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zoo.errors import ZooError
from zoo.storage.files import replacing, writing
from zoo.storage.run_folder import METRICS, require_run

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
        """Put every row on disk, and give the size."""
        with writing(self._path):
            os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        with suppress(OSError):  # `append` has told of it
            self._file.close()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    require_run(folder)
    with _reading(path := folder / METRICS):
        return _rows(path.read_text(encoding="utf-8-sig"))


def cut_back(folder: Path, size: int) -> int:
    """Keep the whole rows within `size`, and give their size.

    Sizes count the log as zoo wrote it, and git or an editor may have changed its line ends since.
    """
    kept = ""
    if (path := folder / METRICS).exists():
        with _reading(path):
            kept = path.read_text(encoding="utf-8-sig")[:size]
            kept = kept[: kept.rfind("\n") + 1]
            _rows(kept)  # damage shows now, and not when training has ended
        with replacing(path) as partial:
            partial.write_bytes(kept.encode())
    if len(kept) < size:
        log.warning("%s lacks rows from before the checkpoint, so its curves have a gap.", path)
    return len(kept)


def _rows(text: str) -> list[dict[str, Any]]:
    """What follows the last newline is a row that is still being written."""
    return [json.loads(line) for line in text.split("\n")[:-1] if line.strip()]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ZooError(f"{path} is missing or damaged ({error}). Get a fresh copy.") from error
