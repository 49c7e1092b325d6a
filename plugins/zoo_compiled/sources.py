"""Tells whether the code that the backend stands in for is still what it was tested against.

An override, a patch or an edit of that code must never be skipped. So sources.json has a checksum
of each such module. After changing one, make the kernels agree, and then record the new checksums
with `python -m zoo_compiled.sources`.
"""

import inspect
import json
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from operator import attrgetter, getitem
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch

from zoo import rl

RECORD = Path(__file__).with_name("sources.json")


def checksum(module: ModuleType) -> int:
    return zlib.crc32(Path(inspect.getfile(module)).read_text(encoding="utf-8").encode())


@cache
def recorded() -> dict[str, int]:
    return dict(json.loads(RECORD.read_text(encoding="utf-8")))


def change_in(owner: object, *names: str) -> str | None:
    """Describe the first of these methods or functions that is not as recorded, or return None."""
    for name in names:
        function = inspect.unwrap(getattr(owner, name), stop=_is_not_from_torch)
        module = defining_module(function)
        if module not in recorded():
            subject = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__name__
            return f"{subject}.{name} is not zoo's own"
        if checksum(sys.modules[module]) != recorded()[module]:
            return f"{module} has been edited"
    return None


def patch_of_torch() -> str | None:
    """Describe a function of torch that the recorded code may call, and that has been replaced."""
    for owner, names in _used_of_torch():
        for name in names:
            function = vars(owner)[name]
            if isinstance(function, type | ModuleType) or not callable(function):
                continue
            is_torchs = inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)
            is_torchs = is_torchs or defining_module(function).partition(".")[0] == "torch"
            if not is_torchs or function.__name__.strip("_") != name.strip("_"):
                return f"{owner.__name__}.{name} has been replaced"
    return None


def watcher(agent: object) -> Callable[[], list[object]]:
    """Return a function that lists the code which the backend stands in for, as it is then."""
    modules = _loaded_modules()
    classes = [
        each for module in modules for each in vars(module).values() if isinstance(each, type)
    ]
    owners = dict.fromkeys([rl, *modules, *(c for c in classes if c.__module__ in recorded())])
    places = [(vars(owner), name) for owner, names in _used_of_torch() for name in names]
    places += [
        (vars(owner), name)
        for owner in owners
        for name, value in vars(owner).items()
        if isinstance(value, FunctionType | classmethod)
    ]
    scopes, names = zip(*places, strict=True)
    methods = [name for name, _ in inspect.getmembers_static(type(agent), inspect.isfunction)]
    of_agent = attrgetter(*methods)
    return lambda: [*map(getitem, scopes, names), *of_agent(type(agent))]


def _used_of_torch() -> list[tuple[Any, list[str]]]:
    used, owners = _names_used(), (torch, torch.nn.functional, torch.Tensor, torch.autograd)
    return [(owner, sorted(used & vars(owner).keys())) for owner in owners]


def _names_used() -> set[str]:
    return {"linear", "relu", "silu", "tanh"}.union(*map(_names_called, _loaded_modules()))


def _loaded_modules() -> list[ModuleType]:
    return list(filter(None, map(sys.modules.get, recorded())))


@cache
def _names_called(module: ModuleType) -> list[str]:
    return re.findall(r"\.(\w+)\(", inspect.getsource(module))


def defining_module(function: Callable[..., Any]) -> str:
    """Return where a function was defined. `functools.wraps` would falsify its `__module__`."""
    plain = getattr(function, "__func__", function)
    return str(plain.__globals__.get("__name__")) if isinstance(plain, FunctionType) else ""


def _is_not_from_torch(function: Callable[..., Any]) -> bool:
    return not defining_module(function).startswith("torch.")  # such as the wrapper of `no_grad`


def current() -> dict[str, int]:
    return {name: checksum(import_module(name)) for name in recorded()}


if __name__ == "__main__":
    RECORD.write_text(json.dumps(current(), indent=2) + "\n", encoding="utf-8")
