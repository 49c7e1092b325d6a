"""Walks from an env's outermost wrapper to the object that holds its rules."""

from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

from zoo.plugins.imports import package

# Where Gymnasium's, PettingZoo's, shimmy's and zoo's own layers keep the next one.
INNER = "env", "aec_env", "gym_env", "game"


def layers(env: object) -> Iterator[Any]:
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        attributes = getattr(env, "__dict__", {})
        env = next((attributes[name] for name in INNER if name in attributes), None)


def held_functions(env: object) -> Iterator[FunctionType]:
    """Yield the functions that the layers were given, such as that of TransformObservation."""
    for layer in layers(env):
        for value in getattr(layer, "__dict__", {}).values():
            function = value.func if type(value) is partial else value
            if isinstance(function, FunctionType):
                yield function


def wrapper_layers(env: object) -> Iterator[Any]:
    """Yield each wrapper from the outside in, and then the env, but nothing that the env holds."""
    for layer in layers(env):
        yield layer
        if not any(map(_is_wrapper_class, type(layer).__mro__)):
            return


def _is_wrapper_class(cls: type) -> bool:
    if package(cls.__module__) in ("gymnasium", "pettingzoo"):
        return "wrapper" in cls.__name__.casefold()
    return cls.__module__.startswith("zoo.envs.")
