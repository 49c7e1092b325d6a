"""Finds changes that a script has made to an installed env, which a worker would not have."""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from types import FunctionType

import numpy as np

from zoo.envs.workers.processes import EnvProcess
from zoo.plugins.checksums import PLAIN, checksum, is_installed


def patched_here(modules: Sequence[str], worker: EnvProcess) -> str | None:
    """Return the name of a constant or a function of these that differs in the worker."""
    modules = list(filter(is_installed, modules))
    worker.hold(partial(_definitions, modules))
    worker.reply()
    worker.request("copy")
    theirs = worker.reply()
    changed = (
        name for name, ours in _definitions(modules).items() if theirs.get(name, ours) != ours
    )
    return next(changed, None)


def _definitions(modules: Sequence[str]) -> dict[str, str]:
    """Return a description of each constant and function in these modules and their classes."""
    return {
        f"{owner}.{name}": _described(value)
        for owner, members in _namespaces(modules)
        for name, value in members.items()
        if name.isupper() or callable(value)
    }


def _namespaces(modules: Sequence[str]) -> Iterator[tuple[str, dict[str, object]]]:
    for module in modules:
        yield module, (scope := dict(vars(import_module(module))))
        for name, value in scope.items():
            if isinstance(value, type) and value.__module__ == module:
                yield f"{module}.{name}", dict(vars(value))


def _described(value: object) -> str:
    if isinstance(value, FunctionType):
        return f"{value.__code__.co_filename}:{value.__code__.co_firstlineno}"
    is_data = isinstance(value, (*PLAIN, list, tuple, dict, np.ndarray, np.generic))
    return checksum(value, skips_handles=True) if is_data else type(value).__name__
