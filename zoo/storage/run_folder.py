"""The folder that holds one run, and the lock that gives it a single writer."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from zoo.errors import StorageError, ZooError
from zoo.storage.files import PARTIAL

CONFIG = "config.toml"
METRICS = "metrics.jsonl"
BEST = "best.safetensors"
LAST = "last.safetensors"
CHECKPOINT = "checkpoint.safetensors"
CURVE = "curve.png"
SCORE = "score.json"
KEPT, VIDEOS, TRACKERS = "kept", "videos", "trackers"  # folders
STUDY, TRIALS = "study.db", "trials"  # in the folder of `zoo tune`
LOCK = ".lock"


def is_run(path: Path) -> bool:
    return (path / CHECKPOINT).is_file() or (path / METRICS).is_file()


def name_for_steps(steps: int) -> str:
    """Return the stem of a kept file, with zeros in front so that names sort by their steps."""
    return f"{steps:010}"


def by_steps(folder: Path) -> dict[int, Path]:
    """Return the kept weights or the videos in `folder`, in order."""
    files = (file for file in folder.glob("*") if file.stem.isdecimal() and file.is_file())
    return dict(sorted((int(file.stem), file) for file in files))


def require_run(path: Path) -> None:
    if not is_run(path):
        cause = "is not a run folder" if path.exists() else "does not exist"
        inner = next((each for each in sorted(path.glob("*")) if is_run(each)), None)
        example = f", such as {inner}" if inner else ""
        raise ZooError(f"{path} {cause}. Give the folder that `zoo train` printed{example}.")
    require_plain(path)


def require_plain(path: Path) -> None:
    """Refuse a folder that holds a pipe or a device, since reading one may never end."""
    for file in path.glob("*"):
        if file.is_fifo() or file.is_char_device() or file.is_block_device():
            raise ZooError(f"{file} is a pipe or a device, and not a file. Get a fresh copy.")


def require_unused(path: Path) -> None:
    if is_run(path):
        raise ZooError(
            f"{path} already holds a run. Continue it with `zoo resume`, or choose another --out."
        )
    if path.is_file() or not all(file.name == LOCK or _is_partial(file) for file in path.glob("*")):
        raise ZooError(f"{path} exists and is not an empty folder. Choose another --out.")


def _is_partial(file: Path) -> bool:
    """Return True for a file that a killed process was writing. safetensors writes .tmp files."""
    return file.name.startswith(PARTIAL) or bool(re.fullmatch(r"\.tmp\w{6}", file.name))


def prepare(path: Path) -> None:
    """Delete partial files from a locked run folder, and refuse it if it holds links."""
    inner = [file for name in (KEPT, VIDEOS) for file in (path / name).glob("*")]
    inner += [file for file in (path / TRACKERS).rglob("*") if _leads_out(file, path)]
    for file in sorted([*path.iterdir(), *inner], key=lambda file: not file.is_symlink()):
        if _is_partial(file) and file.is_file():
            file.unlink()
        elif file.is_symlink():
            raise StorageError(
                f"{file} is a link, through which training could write outside its folder. "
                "Replace it by a copy."
            )


def _leads_out(file: Path, run: Path) -> bool:
    """Return True for a link to a folder elsewhere. Trackers make harmless links of their own."""
    return file.is_dir() and not file.resolve().is_relative_to(run.resolve())


def create(path: Path, numbered: bool) -> Path:
    """Make the folder `path`, or with `numbered` the first new one of path-1, path-2 and so on."""
    for number in count(1):
        folder = path.with_name(f"{path.name}-{number}") if numbered else path
        try:
            folder.mkdir(parents=True, exist_ok=not numbered)
            break
        except OSError as error:
            if not (numbered and folder.exists()):
                message = f"Cannot create {folder}: {error.strerror}. Choose another --out."
                raise StorageError(message) from error
    return folder


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock a run folder. The operating system releases the lock if the process is killed."""
    lock = FileLock(path / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise StorageError(f"Another process is training in {path}. Stop it, or wait.") from error
    except OSError as error:
        message = f"Cannot write in {path}: {error.strerror}. Use another place."
        raise StorageError(message) from error
    try:
        yield
    finally:
        lock.release()
