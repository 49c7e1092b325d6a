"""An env's name and settings, as a user or a file gives them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import gymnasium
from gymnasium.vector import VectorEnv

from zoo.envs.description import EnvBuilder
from zoo.envs.migrations import implied_settings
from zoo.envs.wrappers.named import resolve_wrappers
from zoo.errors import ZooError
from zoo.plugins import imports
from zoo.plugins.env_names import find_env, recorded_entry, same_env
from zoo.plugins.registry import Entry
from zoo.settings.env import (
    OPTIONAL,
    WrapperSettings,
    as_arguments,
    env_settings_class,
    refuse_env_typos,
    with_nested,
)
from zoo.settings.model import validate
from zoo.settings.withheld import require_supplied
from zoo.storage.archive import FORMAT

FACTORY = "<factory>"  # stands for the name of an env that Python code supplied


@dataclass(frozen=True)
class EnvConfig:
    """An env's name and unchecked settings, which `resolve` checks. The env need not exist yet."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    factory: Callable[..., Any] | None = None
    alias: str = ""
    """The name that the user gave, if that stands for `name` with settings."""
    named: Mapping[str, imports.Code | None] = field(default_factory=lambda: dict(imports.named()))
    """The modules that the user had named when this was made."""
    is_from_file: bool = False
    typed: frozenset[str] = frozenset()
    """The settings that the user has just given. Only those are checked for typos."""
    format: int = FORMAT
    """That of the file which its settings are from."""

    @classmethod
    def of(cls, env: "EnvLike", settings: Mapping[str, Any] | None = None) -> "EnvConfig":
        """Return the config for what a user gave, under the env's registered spelling."""
        config = (
            env.updated(settings or {}) if isinstance(env, EnvConfig) else cls._new(env, settings)
        )
        config = config.with_typed(settings or {})
        wrappers = imports.wrappers_in((settings or {}).get("wrappers"))
        typed = {
            imports.name_of(each): None if isinstance(each, str) else each for each in wrappers
        }
        return replace(config, named={**config.named, **typed}) if typed else config

    @classmethod
    def _new(cls, env: str | Callable[..., Any], settings: Mapping[str, Any] | None) -> "EnvConfig":
        if isinstance(env, str):
            entry = find_env(imports.note(env) if ":" in env else env)
            if entry.alias is not None:
                return replace(cls.of(entry.target, {**entry.alias, **(settings or {})}), alias=env)
            return cls(entry.name, settings or {})
        if not callable(env):
            raise ZooError(
                "An env is given by name or as a function that makes a new one, such as "
                f"`lambda: MyEnv()`, not as a {type(env).__name__}."
            )
        if isinstance(env, type) and _is_env_class(env) and "." not in env.__qualname__:
            return cls(imports.note(env), settings or {}, env)
        return cls(FACTORY, settings or {}, env)

    @classmethod
    def from_file(
        cls, name: str, settings: Mapping[str, Any] | None = None, format: int = FORMAT
    ) -> Self:
        return cls(name, settings or {}, is_from_file=True, format=format)

    def is_same_env(self, recorded: str) -> bool:
        """Return True if this is the env that a file records. Any factory may be a file's."""
        return same_env(self.name, recorded) or (recorded == FACTORY and self.factory is not None)

    def updated(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def with_typed(self, keys: Iterable[str]) -> Self:
        return replace(self, typed=self.typed.union(keys))

    @property
    def entry(self) -> Entry | None:
        """The env's entry in the registry, or None for a factory."""
        if self.factory:
            return None
        if self.name == FACTORY:
            raise ZooError(
                "This was trained on an env from a Python factory. Pass that factory as `env` to "
                "the function that you called, such as zoo.resume, zoo.report or zoo.export."
            )
        if self.is_from_file and ":" in self.name and self.name not in self.named:
            imports.require_named("env", self.name, self.named)
            found = imports.attribute(self.name)
            if found is not None and not _is_env_class(found):  # calling it could do anything
                raise imports.refusal("env", self.name, self.name)
        return recorded_entry(self.name)

    @property
    def scripted(self) -> Mapping[str, Any]:
        return self.entry.scripted if self.entry else {}

    def resolve(self) -> EnvBuilder:
        """Check the settings, and fill in the defaults that the env declares."""
        target: Any = entry.load() if (entry := self.entry) else self.factory
        require_supplied(self.settings, "env")
        model, applied_by_zoo = env_settings_class(target)
        checked = validate(model, with_nested(model, self.settings), "env.")
        refuse_env_typos(model, {k: v for k, v in self.settings.items() if k in self.typed})
        settings = checked.model_dump(exclude_unset=not hasattr(target, "Settings"))
        wrappers = []
        if "wrappers" in applied_by_zoo:
            wrappers = resolve_wrappers(settings.get("wrappers"), {**self.named, **imports.named()})
            settings["wrappers"] = [spec.recorded() for spec in wrappers] or None
            for spec in wrappers if "wrappers" in self.typed else ():
                spec.refuse_typos()
        for key in applied_by_zoo & set(OPTIONAL):
            if settings.get(key) is None:
                settings.pop(key, None)
        arguments = {key: value for key, value in settings.items() if key not in applied_by_zoo}
        if not hasattr(target, "Settings"):
            arguments = as_arguments(model, arguments)
        wrapping = WrapperSettings(**{k: v for k, v in settings.items() if k in applied_by_zoo})
        implied = implied_settings(self.format, wrapping, entry and entry.vector)
        if self.format == 2:  # a new run may be made from these settings
            settings |= implied
        wrapping = wrapping.model_copy(update=implied)
        resolved = settings, entry, target, arguments, wrapping, applied_by_zoo, wrappers
        return EnvBuilder(self.name, *resolved, format=self.format)


EnvLike = str | Callable[..., Any] | EnvConfig


def _is_env_class(found: object) -> bool:
    if not isinstance(found, type):
        return False
    is_game = any(base.__module__.startswith("pettingzoo.") for base in found.__mro__)
    return issubclass(found, gymnasium.Env | VectorEnv) or is_game
