"""Starts Python processes and exchanges messages with them, for envs' workers and sweeps' alike.

A child is a plain subprocess. So the user's script does not run again, and needs no guard for
`__main__`. A child may start processes of its own, and it sees its input end if its parent dies.
"""

import json
import os
import subprocess
import sys
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import psutil

from zoo.processes import child
from zoo.processes.child import Channel

PATIENCE = 5  # seconds that an idle child gets to exit


class ChildProcess:
    """Calls `module.serve(channel)` in a new process, which has our `sys.path`."""

    def __init__(self, module: str, variables: Mapping[str, str] | None = None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", child.__file__, module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(variables or {})},
            **_new_process_group(),
        )
        assert self._process.stdin
        assert self._process.stdout
        self.pid, self._has_begun = self._process.pid, False
        self._channel = Channel(self._process.stdout, self._process.stdin)
        self._kill = weakref.finalize(self, _kill, self._process, os.getpid())
        self.send(json.dumps(list(map(str, sys.path))).encode())

    def send(self, message: bytes) -> None:
        with suppress(OSError):  # `receive` reports that it has died
            self._channel.send(message)

    def receive(self) -> bytes:
        """Wait for its next message. Raise `EOFError` if it has ended."""
        if not self._has_begun:
            self._channel.skip_to_beginning()
            self._has_begun = True
        return self._channel.receive()

    def exit_code(self) -> int | None:
        """Give it time to end, and return its exit code if it does."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(PATIENCE)
        return self._process.returncode

    def hang_up(self) -> None:
        with suppress(OSError):
            self._channel.writer.close()

    def close(self, is_busy: bool) -> None:
        """End it and its own children: at once if it `is_busy`, and otherwise if it stays on."""
        self.hang_up()
        if not is_busy:
            self.exit_code()
        self._kill()
        cast(Any, self._channel.reader).raw.close()  # a thread may still hold its buffer's lock


def _kill(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() != owner:  # this is a fork
        return
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            for each in [parent, *parent.children(recursive=True)]:
                each.kill()
        process.wait()


def _new_process_group() -> dict[str, Any]:
    """Return Popen's arguments that shield a child from Ctrl-C, which its parent handles."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}
