"""An env's name and settings, as a user or a file gives them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import gymnasium

from zoo.envs import recorded_wrappers
from zoo.envs.builder import EnvBuilder
from zoo.errors import ZooError
from zoo.plugins import imports
from zoo.plugins.env_names import find_env, recorded_entry
from zoo.plugins.registry import Entry
from zoo.settings.env import WrapperSettings, env_settings_class
from zoo.settings.model import validate

FACTORY = "<factory>"  # stands for the name of an env that Python code supplied


@dataclass(frozen=True)
class EnvConfig:
    """An env's name and unchecked settings, which `resolve` checks. The env need not exist yet."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    factory: Callable[..., Any] | None = None
    alias: str = ""
    """The name that the user gave, if that stands for `name` with settings."""
    named: Collection[str] | None = None
    """For a name from a file, the modules that the user had named when it was read."""

    @classmethod
    def of(cls, env: "EnvLike", settings: Mapping[str, Any] | None = None) -> "EnvConfig":
        """Return the config for what a user gave, under the env's registered spelling."""
        if isinstance(env, EnvConfig):
            return env.updated(settings or {})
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
        return cls(FACTORY, settings or {}, env)

    @classmethod
    def from_file(cls, name: str, settings: Mapping[str, Any] | None = None) -> Self:
        return cls(name, settings or {}, named=tuple(imports.named()))

    def updated(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, settings={**self.settings, **settings})

    @cached_property
    def entry(self) -> Entry | None:
        """The env's entry in the registry, or None for a factory."""
        if self.factory:
            return None
        if self.name == FACTORY:
            raise ZooError(
                "This was trained on an env from a Python factory. Pass that factory as `env` to "
                "zoo.resume, zoo.evaluate or zoo.load."
            )
        if self.named is not None and ":" in self.name and self.name not in self.named:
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
        target: Any = self.entry.load() if self.entry else self.factory
        model, applied_by_zoo = env_settings_class(target)
        values, recorded = dict(self.settings), None
        if recorded_wrappers.SETTING not in model.model_fields:
            recorded = values.pop(recorded_wrappers.SETTING, None)
        checked = validate(model, values, "env.")
        settings = checked.model_dump(exclude_unset=not hasattr(target, "Settings"))
        if "opponent" in applied_by_zoo and settings.get("opponent", "") is None:
            del settings["opponent"]  # most envs have no use for it
        arguments = {key: value for key, value in settings.items() if key not in applied_by_zoo}
        wrapping = WrapperSettings(**{k: v for k, v in settings.items() if k in applied_by_zoo})
        if recorded is not None:
            settings[recorded_wrappers.SETTING] = recorded
        if recorded:
            target = recorded_wrappers.Wrapped(self.name, target, recorded)
        return EnvBuilder(
            self.name, settings, self.entry, target, arguments, wrapping, applied_by_zoo
        )


EnvLike = str | Callable[..., Any] | EnvConfig


def _is_env_class(found: object) -> bool:
    if not isinstance(found, type):
        return False
    is_game = any(base.__module__.startswith("pettingzoo.") for base in found.__mro__)
    return issubclass(found, gymnasium.Env) or is_game
