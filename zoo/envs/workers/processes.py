"""Worker processes, each of which holds one object and calls its methods on request."""

import multiprocessing
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.util import Finalize
from pickle import dumps, loads
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
import psutil
from gymnasium.envs.registration import load_env_creator

from zoo.errors import ZooError
from zoo.terminal import TERMINATIONS

PATIENCE = 5  # seconds for which a worker may close its envs
MAX_WORKERS = 256


class Process:
    def __init__(self) -> None:
        if multiprocessing.current_process().daemon:
            raise ZooError("A daemon process, as in a Pool, cannot have workers. Drop run.workers.")
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        # It is no daemon, as that could not start the processes that an env may need.
        self._process = context.Process(target=_serve, args=(theirs, _gymnasium_ids()))
        with _main_module_hidden(), theirs:
            self._process.start()
        self._kill = Finalize(self, self._process.kill, exitpriority=0)  # or Python's exit waits
        self.is_busy = False

    def hold(self, build: Callable[[], object]) -> None:
        """Have it build the object whose methods `request` calls. It replies with None."""
        self.request("", cloudpickle.dumps(build))

    def request(self, method: str, *arguments: object) -> None:
        message, self.is_busy = dumps((method, arguments)), True
        with suppress(ConnectionError):  # `reply` reports that
            self._pipe.send_bytes(message)

    def reply(self) -> Any:
        """Wait for the result of the last request, or raise its error."""
        try:
            result, error, trace = loads(self._pipe.recv_bytes())
        except (EOFError, ConnectionError) as cause:
            self._process.join(PATIENCE)
            raise ChildProcessError(
                f"an env's worker process died with the exit code {self._process.exitcode}. "
                "With --set run.workers=false, envs step in the main process"
            ) from cause
        self.is_busy = False
        if error:
            raise error from ChildProcessError(trace)
        return result

    def memory(self) -> int:
        """Return the bytes that it takes, apart from those that it shares with others."""
        return int(psutil.Process(self._process.pid).memory_full_info().uss)

    def hang_up(self) -> None:
        self._pipe.close()

    def close(self) -> None:
        self.hang_up()
        self._process.join(0 if self.is_busy else PATIENCE)
        self._kill()
        self._process.join()


class Pool:
    """Processes that step the envs of one vector env at a time, beside the main process or not."""

    def __init__(self, size: int, main_helps: bool = True) -> None:
        if size > MAX_WORKERS:
            raise ZooError(
                f"zoo starts at most {MAX_WORKERS} workers, and {size:,} envs need a process each "
                "here. Lower that with --set run.envs=N."
            )
        self.size, self.main_helps = size, main_helps
        self._processes: list[Process] = []

    def started(self, count: int) -> list[Process]:
        """Return `count` processes. Any that were interrupted in their work are replaced."""
        if any(process.is_busy for process in self._processes):
            self.close()
        while len(self._processes) < count:
            self._processes.append(Process())
        return self._processes[:count]

    def close(self) -> None:
        for process in self._processes:  # so that they all exit at once
            process.hang_up()
        while self._processes:
            self._processes.pop().close()


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep a new process from running the user's script again. cloudpickle sends what it needs."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _gymnasium_ids() -> dict[str, bytes]:
    """Return Gymnasium's registry, as that script may have added to it."""
    specs = {}
    for name, spec in gymnasium.registry.items():
        with suppress(Exception):  # only an env that uses this id can miss it
            if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
                creator: Any = load_env_creator(spec.entry_point)
                spec = replace(spec, entry_point=creator)
            if isinstance(spec.entry_point, str) or spec.entry_point.__module__ == "__main__":
                specs[name] = cloudpickle.dumps(spec)
    return specs


def _serve(pipe: Any, gymnasium_ids: dict[str, bytes]) -> None:
    # A terminal, Slurm and systemd signal the workers too, and saving the run still needs them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in TERMINATIONS:  # the env's own programs would inherit SIG_IGN, and never end
        signal.signal(number, lambda *_: None)
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for name in gymnasium_ids.keys() - gymnasium.registry.keys():
        with suppress(Exception):
            gymnasium.registry[name] = loads(gymnasium_ids[name])
    held = None
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = loads(pipe.recv_bytes())
            try:
                if method:
                    result = getattr(held, method)(*arguments)
                else:
                    held, result = loads(*arguments)(), None
                reply = dumps((result, None, None))
            except Exception as error:
                reply = dumps((None, _sendable(error), traceback.format_exc()))
            pipe.send_bytes(reply)


def _sendable(error: Exception) -> Exception:
    try:
        loads(dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
