"""The process of one tracker. It keeps the tracked run's id, and how far that has got."""

import pickle
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from zoo.errors import one_line
from zoo.processes.child import Channel
from zoo.protocols.tracker import Tracker
from zoo.storage.files import replacing

SENT = "sent.json"


class Sent(BaseModel):
    """What a tracker has. A resumed run repeats the steps since its checkpoint, and sends none."""

    id: str | None = None
    steps: dict[str, int] = {}  # of the last row of each kind, and of the last video

    def write(self, folder: Path) -> None:
        with replacing(folder / SENT) as partial:
            partial.write_text(self.model_dump_json(), encoding="utf-8")


def serve(channel: Channel) -> None:
    """Answer once, at the end: with nothing, or with the cause of a failure."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the run ends it, once that is saved
    cause = ""
    try:
        _track(channel)
    except Exception as error:
        cause = one_line(error)
    with suppress(OSError):
        channel.send(cause.encode())


def _track(channel: Channel) -> None:
    kind, name, settings, folder = _receive(channel)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / SENT
    sent = Sent.model_validate_json(path.read_bytes()) if path.exists() else Sent()
    tracker: Tracker = kind(name, settings, folder, sent.id)
    sent.id, earlier, status = tracker.id, dict(sent.steps), "failed"
    sent.write(folder)
    try:
        with suppress(EOFError):  # the run was killed
            while not isinstance(message := _receive(channel), str):
                what, steps, content = message
                if steps > earlier.get(what, -1):
                    (tracker.log_video if what == "video" else tracker.log)(content, steps)
                    sent.steps[what] = steps
                    sent.write(folder)
            status = message
    finally:
        tracker.finish(status)


def _receive(channel: Channel) -> Any:
    return pickle.loads(channel.receive())  # from our own parent
