"""Runs workers on a Ray cluster. Files are sent in messages, so nodes share no file system."""

import logging
import os
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray

from zoo.errors import ZooError, one_line
from zoo.experiments.local_worker import Event, LocalWorker
from zoo.storage import run_folder, seals
from zoo.storage.files import replacing
from zoo.storage.run_folder import BEST, CHECKPOINT, CONFIG, CURVE, LAST, METRICS, SCORE

Files = dict[str, bytes]
# They are read in this order, so that the log reaches at least as far as the checkpoint.
SYNCED_FILES = CHECKPOINT, METRICS, CONFIG, LAST, BEST, CURVE, SCORE
POLL_INTERVAL, WAIT_NOTICE = 0.25, 30  # seconds


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connect to the cluster. A program that called `ray.init` itself keeps its connection."""
    if ray.is_initialized():
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if (head := urlsplit(address if "//" in address else f"//{address}")).port:
            # Ray itself would keep retrying for over ten minutes.
            socket.create_connection((head.hostname, head.port), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        raise ZooError(
            f"Cannot join the Ray cluster at {address} ({one_line(error).rstrip('.')}). Check the "
            "address and the token with `ray status`."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


def capacity(cpus: int, gpus: float) -> int:
    """Return how many runs fit on the current nodes."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    needs = {"CPU": cpus} | ({"GPU": gpus} if gpus else {})
    return sum(min(int(node.get(k, 0) / n + 1e-6) for k, n in needs.items()) for node in nodes)


def _read_files(folder: Path) -> Files:
    if not (folder / CHECKPOINT).exists():
        return {}
    return {name: (folder / name).read_bytes() for name in SYNCED_FILES if (folder / name).exists()}


def _write_files(files: Files, folder: Path) -> None:
    """Write a run's files in a safe order.

    If interrupted, the folder still resumes, and has a score only if all other files are there.
    """
    first = (METRICS, CHECKPOINT) if (folder / CHECKPOINT).exists() else ()
    for name in dict.fromkeys([*first, *SYNCED_FILES]):
        if name in files:
            with replacing(folder / name) as partial:
                partial.write_bytes(files[name])


def _resealed(files: Files, old_key: str | None = None, new_key: str | None = None) -> Files:
    if CHECKPOINT not in files:
        return files
    return files | {CHECKPOINT: seals.resealed(files[CHECKPOINT], old_key, new_key)}


class Host:
    """The Ray actor: a worker process with a scratch folder. It seals checkpoints with `key`."""

    def __init__(self, threads: int, key: str) -> None:
        self._process, self._folder = LocalWorker(threads, {seals.KEY_VARIABLE: key}), Path()

    def begin(self, request: dict[str, Any], files: Files) -> tuple[list[Event], Files]:
        self._folder = Path(tempfile.mkdtemp(prefix="zoo-"))
        _write_files(files, self._folder)
        self._process.begin(request | {"out": str(self._folder)})
        return [], {}

    def poll(self, stop: bool) -> tuple[list[Event], Files]:
        if stop:
            self._process.stop()
        time.sleep(POLL_INTERVAL)
        events = self._process.poll()
        kinds = {event["kind"] for event in events}
        files = _read_files(self._folder) if kinds & {"saved", "end"} else {}
        if "end" in kinds:
            shutil.rmtree(self._folder)
        return events, files


class Remote:
    """A worker on the cluster, which copies its run's files to the driver at each checkpoint.

    The user's seal key stays on the driver. The actor gets a throwaway key, and a checkpoint is
    resealed on its way out and back, so that a run can resume on any node.
    """

    def __init__(self, cpus: int, gpus: float) -> None:
        actor: Any = ray.remote(Host).options(num_cpus=cpus, num_gpus=gpus)
        self._host_key = secrets.token_hex()
        self._host = actor.remote(cpus, self._host_key)
        self._lock = ExitStack()

    def begin(self, request: dict[str, Any]) -> None:
        self._folder = run_folder.create(Path(request["out"]), numbered=False)
        self._lock.enter_context(run_folder.locked(self._folder))
        self._stop = self._started = False
        self._note_at = time.monotonic() + WAIT_NOTICE
        files = _resealed(_read_files(self._folder), new_key=self._host_key)
        self._pending = self._host.begin.remote(request, files)

    def stop(self) -> None:
        self._stop = True

    def poll(self) -> list[Event]:
        events: list[Event] = []
        try:
            if ray.wait([self._pending], timeout=0)[0]:
                answer: tuple[list[Event], Files] = ray.get(self._pending)
                events, files = answer
                self._started = True
                _write_files(_resealed(files, old_key=self._host_key), self._folder)
                if not (events and events[-1]["kind"] == "end"):
                    self._pending = self._host.poll.remote(self._stop)
                    return events
            elif self._stop and not self._started:  # it is still waiting for a node
                ray.kill(self._host)
                events = [{"kind": "end", "status": "stopped", "error": ""}]
            elif not self._started and time.monotonic() > self._note_at:
                return [{"kind": "note", "text": "A run is waiting for a node with room for it."}]
        except ray.exceptions.RayError as error:
            cause = " ".join(str(error).strip().splitlines()[-1].split())
            events = [{"kind": "end", "status": "died", "error": f"Ray lost its worker: {cause}"}]
        if events:
            self._lock.close()
        return events

    def close(self) -> None:
        self._lock.close()
        ray.kill(self._host)
