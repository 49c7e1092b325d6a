"""The files of the kernel cache. Each is named for its key, and starts with its checksum."""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from os import utime
from pathlib import Path
from uuid import uuid4

SUFFIX = ".kernel"
CHECKSUM_BYTES = 32
MOST_FILES = 24  # of one function: for its signatures, its latest edits, and kinds of processor
LONGEST_IDLE = 60 * 24 * 3600  # seconds, after which an unused file of any function is deleted


@dataclass(frozen=True)
class KernelFiles:
    """One function's files, in a folder that other functions and processes use too."""

    folder: Path
    name: str

    def read(self, key: str) -> bytes | None:
        """Return what was written under `key`, or None if that is missing or damaged."""
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        if stored[:CHECKSUM_BYTES] != _checksum(key, data := stored[CHECKSUM_BYTES:]):
            return None
        with suppress(OSError):
            utime(path)  # files that are in use are deleted last
        return data

    def write(self, key: str, data: bytes) -> None:
        """Write the file whole or not at all. The checksum covers a power cut."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._prune()
        partial = self.folder / f"{uuid4().hex}{SUFFIX}"
        try:
            partial.write_bytes(_checksum(key, data) + data)
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{self.name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}{SUFFIX}"

    def _prune(self) -> None:
        """Make room for one more file."""
        used = {}
        for path in self.folder.glob(f"*{SUFFIX}"):
            with suppress(OSError):  # another process may have deleted it
                used[path] = path.stat().st_mtime
        own = [path for path in used if path.name.rpartition("-")[0] == self.name]
        surplus = sorted(own, key=used.__getitem__, reverse=True)[MOST_FILES - 1 :]
        idle = [path for path in used if time.time() - used[path] > LONGEST_IDLE]
        for path in (*surplus, *idle):
            with suppress(OSError):
                path.unlink()


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
