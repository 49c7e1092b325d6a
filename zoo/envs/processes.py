"""Worker processes, each of which holds one object and calls its methods on request."""

import multiprocessing
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pickle import dumps, loads
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import load_env_creator

from zoo.errors import ZooError

PATIENCE = 5  # seconds for which a worker may close its envs


class Process:
    def __init__(self) -> None:
        if multiprocessing.current_process().daemon:
            raise ZooError("A daemon process, as in a Pool, cannot have workers. Drop run.workers.")
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, _gymnasium_ids()), daemon=True)
        with _main_module_hidden(), theirs:
            self._process.start()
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

    def close(self) -> None:
        self._pipe.close()
        self._process.join(0 if self.is_busy else PATIENCE)
        self._process.kill()
        self._process.join()


class Pool:
    """Processes that step the envs of one vector env at a time, beside the main process or not."""

    def __init__(self, size: int, main_helps: bool = True) -> None:
        self.size, self.main_helps = size, main_helps
        self._processes: list[Process] = []

    def started(self) -> list[Process]:
        """Return the processes. Any that were interrupted in their work are replaced."""
        if any(process.is_busy for process in self._processes):
            self.close()
        while len(self._processes) < self.size:
            self._processes.append(Process())
        return list(self._processes)

    def close(self) -> None:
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
    # Ctrl-C reaches the workers too, and the main process still needs them to save the run.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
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
