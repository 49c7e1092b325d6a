"""Signs files with a key that is stored outside runs, to recognise those that this user wrote."""

import hmac
import json
import logging
import os
import secrets
from functools import cache
from pathlib import Path

import click
from filelock import FileLock

from zoo.errors import ZooError
from zoo.storage.files import replacing

KEY_VARIABLE = "ZOO_SEAL_KEY"

log = logging.getLogger("zoo")


def key() -> str:
    """Return the user's key, and create it on first use."""
    try:
        return os.environ.get(KEY_VARIABLE, "").strip() or _read() or _create()
    except (OSError, UnicodeDecodeError, ZooError) as error:
        return _temporary_key(str(error.__cause__ or error))


def key_file() -> Path:
    """Return the key's absolute path. click's folder is relative if XDG_CONFIG_HOME is empty."""
    return Path.home() / ".config" / click.get_app_dir("zoo") / "seal-key"


def seal(checksum: str, other_key: str | None = None) -> str:
    """Return the seal for a file's checksum, by the user's key unless another is given."""
    return hmac.new((other_key or key()).encode(), checksum.encode(), "sha256").hexdigest()


def resealed(archive: bytes, old_key: str | None = None, new_key: str | None = None) -> bytes:
    """Return `archive` sealed by `new_key` if `old_key` sealed it, and otherwise as it is.

    A key that is not given is the user's. A seal has a fixed length, so nothing else moves.
    """
    try:
        size = int.from_bytes(archive[:8], "little")  # safetensors begins with its JSON's length
        header = json.loads(json.loads(archive[8 : 8 + size])["__metadata__"]["zoo"])
        found, checksum = header["seal"], str(header["sha256"])
    except (LookupError, TypeError, ValueError):  # it has no seal, or reading it will say why
        return archive
    if found != seal(checksum, old_key):
        return archive
    return archive.replace(found.encode(), seal(checksum, new_key).encode(), 1)


def _read() -> str:
    return key_file().read_text(encoding="utf-8-sig").strip() if key_file().exists() else ""


def _create() -> str:
    """Create the key under a lock, since the runs of a sweep start together and must share it."""
    key_file().parent.mkdir(parents=True, exist_ok=True)
    with FileLock(key_file().with_suffix(".lock")):
        if not _read():
            with replacing(key_file()) as partial:
                partial.touch(0o600)
                partial.write_text(secrets.token_hex() + "\n", encoding="utf-8")
    return _read()


@cache
def _temporary_key(cause: str) -> str:
    """Return a key for this process only, so that training works without a stored one."""
    log.warning(
        "No key can be kept in %s (%s), so your own runs will need --trust-snapshots to resume. "
        "To avoid that, set %s to a secret of yours.",
        *(key_file(), cause, KEY_VARIABLE),
    )
    return secrets.token_hex()
