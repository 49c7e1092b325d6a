"""What a callback does to the training envs. A run keeps each change, to repeat it on resuming."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from zoo.envs.checks.layers import layers
from zoo.errors import ZooError, suggest
from zoo.global_rng import seeded_globals


class Change(NamedTuple):
    """Calls the method `name`, or with no `keywords` sets that attribute to the one argument."""

    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] | None
    seed: int  # of the global generators, from which the env may draw

    def for_copy(self, index: int) -> "Change":
        return self._replace(seed=self.seed + index)

    def __call__(self, env: Any) -> Any:
        holder, (arguments, keywords) = _holder(env, self.name), deepcopy(self[1:3])
        if isinstance(holder, SyncVectorEnv | AsyncVectorEnv) and not hasattr(holder, self.name):
            if keywords is None:
                read(self.name, holder)  # or a misspelt name would make a new attribute
                return holder.set_attr(self.name, list(arguments) * holder.num_envs)
            return holder.call(self.name, *arguments, **keywords)
        with seeded_globals(self.seed):
            if keywords is None:
                return setattr(holder, self.name, *arguments)
            if not callable(method := getattr(holder, self.name)):
                raise ZooError(
                    f"The env's '{self.name}' is not a method. Use set_attr or get_attr."
                )
            return method(*arguments, **keywords)


def read(name: str, env: Any) -> Any:
    holder = _holder(env, name)
    if hasattr(holder, name):
        return deepcopy(getattr(holder, name))
    try:
        return deepcopy(holder.get_attr(name))
    except AttributeError as error:
        raise ZooError(f"The env has no attribute '{name}'.") from error


def has_method(name: str, env: Any) -> bool:
    with suppress(ZooError):
        return callable(_method(name, env))
    return False


def use_method(name: str, use: Callable[[Any], Any], env: Any) -> Any:
    return use(_method(name, env))


def _method(name: str, env: Any) -> Any:
    holder = _holder(env, name)
    if hasattr(holder, name):
        return getattr(holder, name)
    if isinstance(holder, SyncVectorEnv):
        return _method(name, holder.envs[0])
    if not holder.call("has_wrapper_attr", name)[0]:  # as an error would end its processes
        raise ZooError(f"The env has no method '{name}'.")
    return lambda *arguments: holder.call(name, *arguments)[0]


def _holder(env: Any, name: str) -> Any:
    """Return the outermost of the user's layers that has this attribute, or that has copies."""
    own = [each for each in layers(env) if not type(each).__module__.startswith("zoo.")]
    for layer in () if name.startswith("__") else own:
        has_copies = isinstance(layer, SyncVectorEnv | AsyncVectorEnv)
        if name in getattr(layer, "__dict__", {}) or hasattr(type(layer), name) or has_copies:
            return layer
    known = {key for layer in own for key in dir(layer) if not key.startswith("_")}
    advice = suggest(name, known, "Give it a first value in __init__.")
    raise ZooError(f"The env has no attribute '{name}'. {advice}")
