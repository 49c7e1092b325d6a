"""Tells whether Gymnasium's code for a task is still the code that its vector form follows.

The source has to have a known checksum, and what is in memory has to be what that source defines.
To follow a new release of Gymnasium, add the checksums that `python -m zoo_gym.followed` prints,
and run tests/envs/test_classic_control.py on it.
"""

import ast
import zlib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from importlib.abc import InspectLoader
from types import FunctionType
from typing import Any, cast

import gymnasium
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import common

PACKAGE = "gymnasium.envs.classic_control"
# For each task's module and class: the checksums of Gymnasium 1.2.2 to 1.4.0.
TASKS: dict[str, set[int]] = {
    f"{PACKAGE}.acrobot:AcrobotEnv": {1265628451},
    f"{PACKAGE}.cartpole:CartPoleEnv": {3018295566, 3464607727, 3065805046},
    f"{PACKAGE}.continuous_mountain_car:Continuous_MountainCarEnv": {3667368302},
    f"{PACKAGE}.mountain_car:MountainCarEnv": {521410608},
    f"{PACKAGE}.pendulum:PendulumEnv": {2065936191},
}
# What else runs in a step, and in the reset that follows an episode.
SHARED = {
    f"{PACKAGE}.utils": ("maybe_parse_reset_bounds", "verify_number_and_cast"),
    "gymnasium.core": ("Env.reset", "Env.np_random", "Wrapper.step", "Wrapper.reset"),
    "gymnasium.utils.seeding": ("np_random",),
    "gymnasium.wrappers.common": (
        "OrderEnforcing.step",
        "OrderEnforcing.reset",
        "TimeLimit.step",
        "TimeLimit.reset",
    ),
}
# What puts these together. Its source changes with most releases, so only patches are looked for.
ASSEMBLY = {
    "gymnasium.envs.registration": ("make", "load_env_creator"),
    "gymnasium.wrappers.common": ("OrderEnforcing.__init__", "TimeLimit.__init__"),
}
# A vector form leaves the first three to Gymnasium's own envs, and does not use the last.
NOT_FOLLOWED = {"render", "close", "metadata", "CartPoleVectorEnv"}
TYPE_FIELDS = {"annotation", "returns"}
MISSING = object()


def is_followed(spec: EnvSpec) -> bool:
    """Return True only if `spec` builds a task whose code is known, and has not been changed."""
    task = spec.entry_point
    if not (isinstance(task, str) and task in TASKS) or spec.additional_wrappers:
        return False
    try:
        return (
            checksum(task) in TASKS[task]
            and all(_is_as_written(*part) for part in (*_parts(task), *ASSEMBLY.items()))
            and gymnasium.make is registration.make
            and gymnasium.wrappers.TimeLimit is common.TimeLimit
            and gymnasium.wrappers.OrderEnforcing is common.OrderEnforcing
        )
    except Exception:  # what cannot be read or compared is not known to be unchanged
        return False


def checksum(task: str) -> int:
    """Return a checksum of the source, without its docstrings, comments, types and layout."""
    return zlib.crc32("".join(_outline(*part) for part in _parts(task)).encode())


def _parts(task: str) -> list[tuple[str, tuple[str, ...]]]:
    """Return each module with the names that matter in it. No names stand for all of it."""
    return [(task.partition(":")[0], ()), *SHARED.items()]


def _loader(module: str) -> InspectLoader:
    return cast(InspectLoader, import_module(module).__loader__)


@cache
def _outline(module: str, names: tuple[str, ...]) -> str:
    nodes: list[Any] = ast.parse(_loader(module).get_source(module) or "").body
    if names:
        nodes = [node for name, node in _definitions(nodes) if name in names]
    return _text(nodes)


def _definitions(nodes: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, ast.stmt]]:
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node


def _text(node: object) -> str:
    """Return a syntax tree as text. Unlike `ast.dump`, it is the same in every Python."""
    match node:
        case ast.Expr(value=ast.Constant()) | None:
            return ""
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if name in NOT_FOLLOWED:
            return ""
        case ast.AST():
            fields = {key: _text(v) for key, v in ast.iter_fields(node) if key not in TYPE_FIELDS}
            filled = (f"{key}={text}" for key, text in fields.items() if text)
            return f"{type(node).__name__}({','.join(filled)})"
        case list():
            return ",".join(filter(None, map(_text, node)))
    return repr(node)


@cache
def _as_written(module: str) -> dict[str, Any]:
    """Run the module's file again, apart from the module that everything else uses."""
    scope = {"__name__": module}
    exec(_loader(module).get_code(module) or "", scope)
    return scope


def _is_as_written(module: str, names: tuple[str, ...]) -> bool:
    live, written = vars(import_module(module)), _as_written(module)
    if not names:  # a new global could hide one of Python's built-ins
        names = tuple(name for name in {*live, *written} if not name.startswith("__"))
    followed = (name for name in names if name not in NOT_FOLLOWED)
    return all(_same(_find(live, name), _find(written, name), live) for name in followed)


def _find(scope: Mapping[str, Any], name: str) -> object:
    owner, _, member = name.rpartition(".")
    return (vars(scope[owner]) if owner else scope).get(member, MISSING)


def _same(live: Any, written: Any, scope: dict[str, Any]) -> bool:
    """Compare two values. `scope` has the globals of the module that `live` should be from."""
    if live is written:
        return True
    if type(live) is not type(written):
        return False
    match written:
        case FunctionType():
            defaults = live.__defaults__, live.__kwdefaults__
            is_same_code = live.__code__ == written.__code__ and live.__globals__ is scope
            return is_same_code and defaults == (written.__defaults__, written.__kwdefaults__)
        case property():
            return _same(live.fget, written.fget, scope) and _same(live.fset, written.fset, scope)
        case type():
            members, originals = _members(live), _members(written)
            return (
                live.__bases__ == written.__bases__
                and members.keys() == originals.keys()
                and all(_same(members[name], originals[name], scope) for name in members)
            )
    return bool(live == written)


def _members(cls: type) -> dict[str, object]:
    """Return a class's methods and constants, without the notes that Python keeps there."""
    return {
        name: value
        for name, value in vars(cls).items()
        if name not in NOT_FOLLOWED and (callable(value) or not name.startswith("__"))
    }


if __name__ == "__main__":
    for entry_point in TASKS:
        print(entry_point, checksum(entry_point))
