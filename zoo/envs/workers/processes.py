"""Worker processes, each of which holds one object and calls its methods on request."""

import signal
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pickle import dumps, loads
from typing import Any

import cloudpickle
import gymnasium
import psutil
from gymnasium.envs.registration import load_env_creator

from zoo.errors import ZooError
from zoo.processes import ChildProcess
from zoo.processes.child import Channel
from zoo.terminal import TERMINATIONS

MAX_WORKERS = 256


class EnvProcess:
    def __init__(self) -> None:
        self._child, self.is_busy = ChildProcess(__name__), False
        self._child.send(dumps(_gymnasium_ids()))

    def hold(self, build: Callable[[], object]) -> None:
        """Have it build the object whose methods `request` calls. It replies with None."""
        self.request("", cloudpickle.dumps(build))

    def request(self, method: str, *arguments: object) -> None:
        message, self.is_busy = dumps((method, arguments)), True
        self._child.send(message)

    def reply(self) -> Any:
        """Wait for the result of the last request, or raise its error."""
        try:
            result, error, trace = loads(self._child.receive())
        except EOFError as cause:
            raise ChildProcessError(
                f"an env's worker process died with the exit code {self._child.exit_code()}. "
                "With --set run.workers=false, envs step in the main process"
            ) from cause
        self.is_busy = False
        if error:
            raise error from ChildProcessError(trace)
        return result

    def memory(self) -> int:
        """Return the bytes that it takes, apart from those that it shares with others."""
        return int(psutil.Process(self._child.pid).memory_full_info().uss)

    def hang_up(self) -> None:
        self._child.hang_up()

    def close(self) -> None:
        self._child.close(self.is_busy)

    def close_after(self, method: str) -> None:
        """Give it a short time to finish its work and to call `method`, and then end it."""
        self.request(method)
        self._child.close(is_busy=False)


class EnvProcesses:
    """Processes that step the envs of one vector env at a time, beside the main process or not."""

    def __init__(self, size: int, main_helps: bool = True) -> None:
        if size > MAX_WORKERS:
            raise ZooError(
                f"zoo starts at most {MAX_WORKERS} workers, and {size:,} envs need a process each "
                "here. Lower that with --set run.envs=N."
            )
        self.size, self.main_helps, self._is_main_relieved = size, main_helps, False
        self._processes: list[EnvProcess] = []

    def relieve_main(self, envs: int) -> None:
        """Leave the main process one of the `envs`, as it has other work, and add a worker.

        That is a process more than there are cores, so that none idles if the envs are the slower.
        """
        if self.main_helps and envs > 1:
            self.size, self._is_main_relieved = min(self.size + 1, envs - 1), True

    def shares(self, n: int) -> list[slice]:
        """Divide `n` envs among the processes. If the main one helps, the first share is its."""
        kept = 1 if self._is_main_relieved and n > 1 else 0
        count = min(n, self.size + self.main_helps) - kept
        ends = {0} | {kept + (n - kept) * i // count for i in range(count + 1)}
        return [slice(*each) for each in pairwise(sorted(ends))]

    def started(self, count: int) -> list[EnvProcess]:
        """Return `count` processes. Any that were interrupted in their work are replaced."""
        if any(process.is_busy for process in self._processes):
            self.close()
        while len(self._processes) < count:
            self._processes.append(EnvProcess())
        return self._processes[:count]

    def close(self) -> None:
        for process in self._processes:  # so that they all exit at once
            process.hang_up()
        while self._processes:
            self._processes.pop().close()


def _gymnasium_ids() -> dict[str, bytes]:
    """Return Gymnasium's registry, to which the user's script may have added."""
    specs = {}
    for name, spec in gymnasium.registry.items():
        with suppress(Exception):  # only an env that uses this id can miss it
            if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
                creator: Any = load_env_creator(spec.entry_point)
                spec = replace(spec, entry_point=creator)
            if isinstance(spec.entry_point, str) or spec.entry_point.__module__ == "__main__":
                specs[name] = cloudpickle.dumps(spec)
    return specs


def serve(channel: Channel) -> None:
    # Slurm and systemd signal the workers too, and saving the run still needs them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in TERMINATIONS:  # the env's own programs would inherit SIG_IGN, and never end
        signal.signal(number, lambda *_: None)
    warnings.filterwarnings("ignore", ".*Overriding environment")
    held = None
    with suppress(EOFError, ConnectionError):
        gymnasium_ids = loads(channel.receive())
        for name in gymnasium_ids.keys() - gymnasium.registry.keys():
            with suppress(Exception):
                gymnasium.registry[name] = loads(gymnasium_ids[name])
        while True:
            method, arguments = loads(channel.receive())
            try:
                if method:
                    result = getattr(held, method)(*arguments)
                else:
                    held, result = loads(*arguments)(), None
                reply = dumps((result, None, None))
            except Exception as error:
                reply = dumps((None, _sendable(error), traceback.format_exc()))
            channel.send(reply)


def _sendable(error: Exception) -> Exception:
    try:
        loads(dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
