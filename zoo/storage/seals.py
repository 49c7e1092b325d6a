"""Tells the files that this user wrote from those of strangers, by a key that no file holds."""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path

import click
from filelock import FileLock

from zoo.errors import ZooError
from zoo.storage.files import replacing

KEY_VARIABLE = "ZOO_SEAL_KEY"


def key() -> str:
    """Made on first use. Where none can be kept, training goes on and its seals match nothing."""
    return os.environ.get(KEY_VARIABLE, "").strip() or _kept_key() or secrets.token_hex()


def seal(checksum: str) -> str:
    return hmac.new(key().encode(), checksum.encode(), "sha256").hexdigest()


def _kept_key() -> str:
    path = Path(click.get_app_dir("zoo"), "seal-key")
    with suppress(OSError, ZooError, UnicodeDecodeError):
        return _read(path) or _create(path)
    return ""


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig").strip() if path.exists() else ""


def _create(path: Path) -> str:
    """The runs of a sweep start together, and all have to end up with the same key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not _read(path):
            with replacing(path) as partial:
                partial.touch(0o600)
                partial.write_text(secrets.token_hex() + "\n", encoding="utf-8")
    return _read(path)
