"""The modules that the user has named in this command or call.

A file never makes zoo import anything. A `module:Name` in one resolves only if the user has named
that package too, with --import or by typing any `module:Name` from it.
"""

import importlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, ParamSpec, TypeVar

from zoo.errors import ZooError, one_line
from zoo.process_state import preserved
from zoo.settings.env import wrapper_entries
from zoo.settings.parsing import several
from zoo.settings.sections import sections

Code = type | Callable[..., Any]
Imports = str | Code | Sequence[str | Code]
CODE_NAME = re.compile(r"[^\W\d][\w.]*:[^\W\d]\w*")  # module:Name
P = ParamSpec("P")
R = TypeVar("R")

# The keys are `module` or `module:Name`. A value is the class itself, if the user passed one.
_named: ContextVar[dict[str, Code | None] | None] = ContextVar("named", default=None)
# Classes from a notebook's cells stay named once the user has passed them. Nothing imports those.
_from_cells: dict[str, None] = {}
# The current folders that zoo has added to sys.path, and what it has imported from each.
_added_folders: set[str] = set()
_imported_from: dict[str, Path] = {}


def named() -> Mapping[str, Code | None]:
    return {**_from_cells, **(_named.get() or {})}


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
    """Run a public function inside `importing`, with its keyword argument `imports`.

    The code in its settings and heads counts as typed, unless zoo itself makes the call, with
    settings that may be from a file. The caller's generators and switches are put back afterwards.
    """

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        imports: Imports = keywords.get("imports", ())  # type: ignore[assignment]
        is_from_user = _named.get() is None
        with preserved(), importing(imports):
            if is_from_user:
                _note_arguments(keywords)
            return function(*arguments, **keywords)

    return call


def _note_arguments(keywords: dict[str, Any]) -> None:
    for argument in keywords.keys() & {"settings", "grid", "ranges"}:
        _note_wrappers(keywords[argument])
        keywords[argument] = _with_code_noted(keywords[argument])
    for head in several(keywords.get("head") or keywords.get("heads")):
        if isinstance(head, str) and (found := CODE_NAME.match(head.strip())):
            note(found[0])


def _with_code_noted(value: Any, key: str = "") -> Any:
    """Return settings with names in place of the agent's and the run's classes and functions."""
    if key.lower() == "run.eval_env" and not isinstance(value, Mapping):
        return note(value) if isinstance(value, str) and ":" in value else value
    if key.lower().partition(".")[0] == "env" or key.lower().startswith("run.eval_env."):
        for wrapper in wrappers_in(value) if key.lower().endswith("env.wrappers") else ():
            note(wrapper)
        return value
    if isinstance(value, Mapping):
        return {k: _with_code_noted(v, f"{key}.{k}" if key else str(k)) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_with_code_noted(each, key) for each in value)
    if isinstance(value, str):
        for name in filter(CODE_NAME.fullmatch, value.split(",")):  # a range lists its choices
            note(name)
    elif isinstance(value, type | FunctionType):
        if not value.__name__.isidentifier():
            raise ZooError(f"A run records {key} by its name, and a lambda has none. Use def.")
        return note(value)
    return value


def _note_wrappers(settings: Any) -> None:
    of_env = {
        key: v for key, v in (settings or {}).items() if key.lower() in ("env", "env.wrappers")
    }
    for wrapper in wrappers_in(sections(of_env)["env"].get("wrappers")):
        note(wrapper)


def wrappers_in(value: object) -> Iterator[str | type]:
    """Yield each `module:Name` and each class in env.wrappers, or in a list of such values."""
    for entry in wrapper_entries(value):
        if isinstance(entry, Mapping):
            yield from wrappers_in(entry.get("name"))
        elif isinstance(entry, list | tuple):
            yield from wrappers_in(entry)
        elif isinstance(entry, type) or (isinstance(entry, str) and ":" in entry):
            yield entry


def name_of(target: str | Code) -> str:
    return target if isinstance(target, str) else _qualified_name(target)


def note(target: str | Code) -> str:
    """Record a name that the user typed or a class that they passed, and return its name."""
    name = name_of(target)
    if not isinstance(target, str) and package(name) == "__main__":
        _from_cells[name] = None
    if (scope := _named.get()) is not None:
        scope[name] = scope.get(name) if isinstance(target, str) else target
    return name


def _qualified_name(code: Code) -> str:
    module = _script_name() if code.__module__ == "__main__" else code.__module__
    return f"{module}:{code.__name__}"


def _script_name() -> str:
    """Return the name under which another process can import the running script."""
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):  # it was started by `python -m`
        return str(spec.name)
    return Path(getattr(main, "__file__", None) or "__main__").stem


def package(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def require_named(kind: str, name: str, known: Iterable[str]) -> None:
    if package(name) not in map(package, known):
        module, _, rest = name.partition(":")
        is_named_like_a_function = rest.isidentifier() and rest.islower()
        raise refusal(kind, name, name if is_named_like_a_function else module)


def refusal(kind: str, name: str, needed: str) -> ZooError:
    return ZooError(
        f"The {kind} '{name}' is code from a module, and zoo imports nothing that a file names. If "
        f"you trust it, add --import {needed}, or in Python imports={needed!r}."
    )


def import_module(name: str) -> ModuleType:
    """Import a module that is installed or lies in the current folder."""
    if name == _script_name() and name not in sys.modules:
        return sys.modules["__main__"]  # importing it would run the script again
    _enter(here := Path.cwd())
    before = set(sys.modules)
    if name not in before:
        importlib.invalidate_caches()  # Python can miss a file that is new
    try:
        return importlib.import_module(name)
    except Exception as error:
        hint = " Leave out '.py'." if name.endswith(".py") else ""
        raise ZooError(
            f"The module '{name}' failed to import ({one_line(error)}). It has to be installed, or "
            f"lie in the current folder.{hint}"
        ) from error
    finally:
        for new in sys.modules.keys() - before:
            if "." not in new and _lies_in(here, _spec(new)):
                _imported_from[new] = here


def _enter(here: Path) -> None:
    """Have imports find what lies in this folder, and not its namesake in an earlier folder."""
    if str(here) not in sys.path or str(here) in _added_folders:
        # A console script, unlike `python`, does not look there. Installed packages come first.
        others = [folder for folder in sys.path if folder != str(here)]
        place = next((i for i, each in enumerate(others) if each in _added_folders), len(others))
        sys.path[:] = *others[:place], str(here), *others[place:]
        _added_folders.add(str(here))
    for top, folder in list(_imported_from.items()):
        if folder != here and _lies_in(here, PathFinder.find_spec(top)):
            del _imported_from[top]
            if _lies_in(folder, _spec(top)):
                for name in [name for name in list(sys.modules) if package(name) == top]:
                    del sys.modules[name]


def _spec(module: str) -> ModuleSpec | None:
    return getattr(sys.modules.get(module), "__spec__", None)


def _lies_in(folder: Path, spec: ModuleSpec | None) -> bool:
    """Return True for a top-level module or package that is directly in `folder`."""
    if spec is None:
        return False
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(Path(place).parent == folder for place in places)


def attribute(name: str) -> object:
    """Return what a `module:Name` stands for, or None."""
    module, _, rest = name.rpartition(":")
    return named().get(name) or getattr(import_module(module), rest, None)


def code_names(env_settings: Mapping[str, Any], *others: Mapping[str, Any]) -> list[str]:
    """Return each `module:Name` among an env's wrappers, and in other settings of a run's own."""
    names = list(map(name_of, wrappers_in(env_settings.get("wrappers"))))
    for value in (value for settings in others for value in settings.values()):
        if isinstance(value, Mapping):  # a head's config holds that of its policy
            names += code_names(value, value)
        elif isinstance(value, list):
            names += code_names({}, dict(enumerate(value)))  # type: ignore[arg-type]
        elif isinstance(value, str) and (found := CODE_NAME.match(value)):
            module = found[0].partition(":")[0]
            if module in sys.modules or module == _script_name():  # or it is merely text
                names.append(found[0])
    return names


def needed_imports(names: Iterable[str], typed: str = "") -> list[str]:
    """Return the --import values that a command needs for these names, if it has `typed` too."""
    needed = [name for name in named() if ":" not in name]
    for name in (name for name in names if ":" in name and package(name) in map(package, named())):
        is_function = callable(found := attribute(name)) and not isinstance(found, type)
        if is_function or not (":" in typed and package(name) == package(typed)):
            needed.append(name if is_function else name.partition(":")[0])
    return list(dict.fromkeys(needed))
