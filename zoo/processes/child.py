"""The script that a child process runs. It takes over its pipes before it imports any of zoo."""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import IO

BEGINNING = b"zoo begins here\n"  # what comes before it was printed as Python started
HEADER = 8  # bytes, which hold a message's length


class Channel:
    """One end of a pair of pipes that carry whole messages."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self.reader, self.writer = reader, writer

    def send(self, message: bytes) -> None:
        self.writer.write(len(message).to_bytes(HEADER) + message)
        self.writer.flush()

    def receive(self) -> bytes:
        """Wait for the next message. Raise `EOFError` if the other end has closed."""
        return self._read(int.from_bytes(self._read(HEADER)))

    def _read(self, size: int) -> bytes:
        if len(data := self.reader.read(size)) < size:
            raise EOFError
        return data

    def skip_to_beginning(self) -> None:
        for line in self.reader:
            if line.endswith(BEGINNING):
                return


def _take_pipes() -> Channel:
    """Move the pipes to private descriptors. stdin is then empty, and stdout goes to stderr.

    On Windows a DLL inspects stdin as it loads, and waits for ever if a thread is reading from it.
    Nor can an env, or a program that it starts, now consume a message or write into one.
    """
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    with Path(os.devnull).open("rb") as null:
        os.dup2(null.fileno(), 0)
    os.dup2(2, 1)
    os.write(channel.writer.fileno(), BEGINNING)
    return channel


def main(module: str) -> None:
    try:
        channel = _take_pipes()
        sys.path[:] = json.loads(channel.receive())
    except (EOFError, ConnectionError):
        return  # the parent has gone already
    importlib.import_module(module).serve(channel)


if __name__ == "__main__":
    main(sys.argv.pop())
