"""The modules that the user has named in this command or call.

A file never makes zoo import anything. A `module:Name` in one resolves only if the user has named
that package too, with --import or by typing any `module:Name` from it.
"""

import importlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import ParamSpec, TypeVar

from zoo.errors import ZooError, one_line
from zoo.settings.parsing import several

Imports = str | type | Sequence[str | type]
P = ParamSpec("P")
R = TypeVar("R")

# The keys are `module` or `module:Name`. A value is the class itself, if the user passed one.
_named: ContextVar[dict[str, type | None] | None] = ContextVar("named", default=None)


def named() -> Mapping[str, type | None]:
    return _named.get() or {}


@contextmanager
def importing(imports: Imports) -> Iterator[None]:
    """Import these modules. They and every name passed to `note` count as named in the block."""
    token = _named.set(dict(named()))
    try:
        for each in several(imports):
            name = note(each)
            if isinstance(each, str):
                import_module(name.partition(":")[0])
        yield
    finally:
        _named.reset(token)


def takes_imports(function: Callable[P, R]) -> Callable[P, R]:
    """Run a public function inside `importing`, with its keyword argument `imports`."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        imports: Imports = keywords.get("imports", ())  # type: ignore[assignment]
        with importing(imports):
            return function(*arguments, **keywords)

    return call


def note(target: str | type) -> str:
    """Record a name that the user typed or a class that they passed, and return its name."""
    name = target if isinstance(target, str) else _qualified_name(target)
    if (scope := _named.get()) is not None:
        scope[name] = scope.get(name) if isinstance(target, str) else target
    return name


def _qualified_name(cls: type) -> str:
    module = _script_name() if cls.__module__ == "__main__" else cls.__module__
    return f"{module}:{cls.__name__}"


def _script_name() -> str:
    """Return the name under which another process can import the running script."""
    return Path(getattr(sys.modules["__main__"], "__file__", None) or "__main__").stem


def package(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def require_named(kind: str, name: str, known: Iterable[str]) -> None:
    if package(name) not in map(package, known):
        raise refusal(kind, name, name.partition(":")[0])


def refusal(kind: str, name: str, needed: str) -> ZooError:
    return ZooError(
        f"The {kind} '{name}' is code from a module, and zoo imports nothing that a file names. If "
        f"you trust it, add --import {needed}, or in Python imports={needed!r}."
    )


def import_module(name: str) -> ModuleType:
    """Import a module that is installed or lies in the current folder."""
    if name == _script_name() and name not in sys.modules:
        return sys.modules["__main__"]  # importing it would run the script again
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # a console script, unlike `python`, does not look there
    try:
        return importlib.import_module(name)
    except Exception as error:
        hint = " Leave out '.py'." if name.endswith(".py") else ""
        raise ZooError(
            f"The module '{name}' failed to import ({one_line(error)}). It has to be installed, or "
            f"lie in the current folder.{hint}"
        ) from error


def attribute(name: str) -> object:
    """Return what a `module:Name` stands for, or None."""
    module, _, rest = name.rpartition(":")
    return named().get(name) or getattr(import_module(module), rest, None)


def needed_imports(names: Iterable[str]) -> list[str]:
    """Return the --import values that another command needs to resolve these names."""
    needed = [name for name in named() if ":" not in name]
    for name in (name for name in names if ":" in name and package(name) in map(package, named())):
        is_function = callable(found := attribute(name)) and not isinstance(found, type)
        needed.append(name if is_function else name.partition(":")[0])
    return list(dict.fromkeys(needed))
