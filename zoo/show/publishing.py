"""Decides which of a run's settings may leave the user's machine.

Text may be a password or a private path, and nothing can tell. So text is withheld unless the code
itself declares it, or the user names its setting. Numbers are published unless the user names them.
"""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from zoo.envs.config import EnvConfig
from zoo.envs.wrappers.named import resolve_wrappers
from zoo.errors import ZooError, suggest
from zoo.plugins import imports
from zoo.plugins.catalog import catalog
from zoo.plugins.registry import FROM_MODULES, PLURALS, registry
from zoo.protocols.schedules import is_shape
from zoo.settings.env import wrapper_entries
from zoo.settings.model import settings_class
from zoo.settings.withheld import WITHHELD, is_within, withheld_in
from zoo.training import eval_env
from zoo.training.agents import agent_class
from zoo.training.config import INCIDENTAL, NO_POOL, run_settings_class

Tables = dict[str, dict[str, Any]]  # as in config.toml

# What [about] holds that is never the user's own text. All else there stays behind.
ABOUT = "format", "agent", "env", "preset", "weights_sha256", "data_sha256"
SOURCES = "weights", "data"  # in [about] too, and named without a section


@dataclass(frozen=True)
class Declaration:
    """What the code says about a setting."""

    default: Any = None
    words: frozenset[str] = frozenset()  # the text that it may hold in public
    is_text: bool = False  # a number in such a setting is text that was typed without quotes

    def of_part(self, key: Any) -> "Declaration":
        default = self.default.get(key) if isinstance(self.default, Mapping) else None
        return Declaration(default, self.words, isinstance(default, str))

    def has_key(self, key: Any) -> bool:
        is_in_default = isinstance(self.default, Mapping) and key in self.default
        return not isinstance(key, str) or key in self.words or is_in_default


def publishable(
    tables: Mapping[str, Mapping[str, Any]],
    env: EnvConfig | None = None,
    publish: Collection[str] = (),
    withhold: Collection[str] = (),
) -> Tables:
    """Return the tables of a config.toml for others to see, with WITHHELD for what they may not.

    `publish` and `withhold` hold names such as env.map, env.config.mode, weights and data. `env`
    is needed only if [about] does not lead to it, as with a factory. The machine's settings are
    left out, and so is an env's or a variant's text at its default, which the reader's code has.
    """
    about, rule = tables["about"], _Rule(publish, withhold)
    result: Tables = {"about": {key: about[key] for key in ABOUT if key in about}}
    for key in filter(about.get, SOURCES):
        result["about"][key] = rule.apply(key, about[key], Declaration(words=_shipped_names()))
    if "agent" in tables:
        result["agent"] = rule.for_agent(tables["agent"], str(about.get("agent")))
    if "env" in tables:
        result["env"] = rule.for_env(tables["env"], env or EnvConfig.from_file(about["env"]))
    if "run" in tables:
        run = {key: v for key, v in tables["run"].items() if f"run.{key}" not in INCIDENTAL}
        result["run"] = rule.for_zoo("run", run, [run_settings_class()])
        if name := run.get(eval_env.NAME):  # it is public, as the name of any env is
            result["run"][eval_env.NAME] = name
        if isinstance(own := run.get(eval_env.KEY), Mapping):
            config = EnvConfig.from_file(name) if name else env or EnvConfig.from_file(about["env"])
            result["run"][eval_env.KEY] = rule.for_eval_env(own, config)
    return result


def require_known(names: Collection[str], flag: str, *tables: Mapping[str, Any]) -> None:
    """Refuse a name that is no setting in any of `tables`, as a typo could publish a secret."""
    known = {name for each in tables for name in _names(each) if not is_within(name, "about")}
    known |= {key for each in tables for key in SOURCES if each["about"].get(key)}
    for name in names:
        if name not in known:
            raise ZooError(f"{flag} names '{name}', which is not recorded. {suggest(name, known)}")


def _names(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        yield str(key)
        if isinstance(value, Mapping):
            yield from (f"{key}.{name}" for name in _names(value))


@dataclass(frozen=True)
class _Rule:
    publish: Collection[str]
    withhold: Collection[str]

    def apply(self, name: str, value: Any, declared: Declaration) -> Any:
        """Return `value`, with WITHHELD for each part that is not public."""
        if name in self.withhold:
            return WITHHELD
        if isinstance(value, Mapping):
            if not all(declared.has_key(key) or self._is_named(f"{name}.{key}") for key in value):
                return WITHHELD
            return {k: self.apply(f"{name}.{k}", v, declared.of_part(k)) for k, v in value.items()}
        if isinstance(value, list | tuple):
            items = [self.apply(name, each, declared) for each in value]
            return tuple(items) if isinstance(value, tuple) else items
        if isinstance(value, str):
            is_schedule = name.startswith("agent.") and is_shape(value)
            is_public = value in declared.words or not value or is_schedule
        else:
            is_number = isinstance(value, int | float) and not declared.is_text
            is_public = value is None or isinstance(value, bool) or is_number
        return value if is_public or self._is_named(name) else WITHHELD

    def _is_named(self, name: str) -> bool:
        return any(is_within(name, each) for each in self.publish)

    def for_zoo(
        self, section: str, settings: Mapping[str, Any], models: Collection[type[BaseModel]]
    ) -> dict[str, Any]:
        """Apply the rule to an agent's or a run's settings, which may name zoo's plugins."""
        plugins = {entry.name for kind in PLURALS for entry in registry().entries(kind)}
        public, result = plugins | _shipped_names() | {NO_POOL}, {}
        declarations = list(map(_fields, models))
        for key, value in settings.items():
            words = set(public)
            for declared in (each[key] for each in declarations if key in each):
                words |= declared.words | set(texts_in(declared.default))
            is_function = section == "agent" and isinstance(value, str) and value in imports.named()
            if is_function or _names_code(key.rpartition("_")[2], value):
                words.add(value)
            result[key] = self.apply(f"{section}.{key}", value, Declaration(words=frozenset(words)))
        return result

    def for_agent(self, settings: Mapping[str, Any], name: str) -> dict[str, Any]:
        """Apply the rule to an agent's settings. Those that a variant adds are as an env's."""
        models = _agents(name)
        installed = _installed_agents() if ":" in name else models
        known = {key for model in installed for key in model.model_fields}
        declared = {key: each for model in models for key, each in _fields(model).items()}
        added = {key: settings[key] for key in settings if key in declared and key not in known}
        inherited = {key: value for key, value in settings.items() if key not in added}
        public = self.for_zoo("agent", inherited, models)
        return public | self._for_arguments("agent", added, declared)

    def for_env(self, settings: Mapping[str, Any], env: EnvConfig) -> dict[str, Any]:
        declared: dict[str, Declaration] = {}
        with suppress(ZooError):  # an env that is not at hand declares nothing
            players = frozenset({"random", *env.scripted, *_shipped_names()})
            declared["opponent"] = Declaration(words=players)
            target: Any = env.entry.load() if env.entry else env.factory
            declared |= _arguments(target)
        result = self._for_arguments("env", settings, declared)
        has_wrappers = (
            settings.get("wrappers") not in (None, WITHHELD) and "wrappers" not in declared
        )
        if has_wrappers and "env.wrappers" not in self.withhold:
            result["wrappers"] = list(map(self._for_wrapper, wrapper_entries(settings["wrappers"])))
        return result

    def for_eval_env(self, settings: Mapping[str, Any], env: EnvConfig) -> dict[str, Any]:
        """Apply the env's rule. What is withheld there is withheld here, but not the reverse."""
        prefix = f"run.{eval_env.KEY}"
        named = [name for name in self.publish if is_within(name, prefix)]
        rule = _Rule([name.replace(prefix, "env", 1) for name in named], self.withhold)
        return dict.fromkeys(settings, WITHHELD) | rule.for_env(settings, env)

    def _for_wrapper(self, wrapper: Any) -> Any:
        """Apply the rule to an item of env.wrappers. Its name is that of code, and is public."""
        if not isinstance(wrapper, Mapping):
            return wrapper
        declared: dict[str, Declaration] = {}
        with suppress(ZooError):
            declared = _arguments(resolve_wrappers([wrapper], imports.named())[0].target)
        arguments = {key: value for key, value in wrapper.items() if key != "name"}
        return {"name": wrapper["name"], **self._for_arguments("env.wrappers", arguments, declared)}

    def _for_arguments(
        self, prefix: str, arguments: Mapping[str, Any], declared: Mapping[str, Declaration]
    ) -> dict[str, Any]:
        result = {}
        for key, value in arguments.items():
            name, declaration = f"{prefix}.{key}", declared.get(key, Declaration())
            public = self.apply(name, value, declaration)
            # A default may be a secret too, such as one that is read from os.environ.
            is_default = _as_lists(value) == _as_lists(declaration.default)
            if not (is_default and withheld_in(public, name)):
                result[key] = public
        return result


def _shipped_names() -> frozenset[str]:
    return frozenset(weights.name for weights in catalog().shipped(None))


def _names_code(kind: str, value: object) -> bool:
    """Return True for a `module:Name` that is at hand, and is such as a network or a buffer."""
    with suppress(ZooError):
        if kind in FROM_MODULES and isinstance(value, str):
            return bool(registry().find(kind, value))
    return False


def _agents(name: str) -> list[type[BaseModel]]:
    """Return the settings class of this agent, or if it is not at hand, those of all the others."""
    with suppress(ZooError):
        return [agent_class(registry().get("agent", name)).Settings]
    return _installed_agents()


def _installed_agents() -> list[type[BaseModel]]:
    models: list[type[BaseModel]] = []
    for entry in registry().entries("agent"):
        with suppress(ZooError):
            models.append(agent_class(entry).Settings)
    return models


def _arguments(target: Callable[..., Any]) -> dict[str, Declaration]:
    """Return what an env or a wrapper declares, in its `Settings` or else in its signature."""
    if hasattr(target, "Settings"):
        return _fields(settings_class(target))
    signature = inspect.signature(target)
    with suppress(Exception):  # an annotation may name what only a type checker imports
        signature = inspect.signature(target, eval_str=True)
    return {key: _declare(p.annotation, p.default) for key, p in signature.parameters.items()}


def _fields(model: type[BaseModel]) -> dict[str, Declaration]:
    defaults = model.model_construct().model_dump(warnings=False)
    return {key: _declare(f.annotation, defaults.get(key)) for key, f in model.model_fields.items()}


def _declare(annotation: Any, default: Any) -> Declaration:
    is_untyped = annotation in (inspect.Parameter.empty, Any)
    is_text = annotation in (str, str | None) or (is_untyped and isinstance(default, str))
    return Declaration(default, frozenset(_choices(annotation)), is_text)


def _choices(annotation: Any, within: Collection[type] = ()) -> Iterator[str]:
    """Yield the text that a type spells out: its Literals, its Enums and its models' keys."""
    if get_origin(annotation) is Literal:
        yield from texts_in(get_args(annotation))
    elif get_origin(annotation) or not isinstance(annotation, type):
        for inner in get_args(annotation):
            yield from _choices(inner, within)
    elif issubclass(annotation, Enum):
        yield from texts_in([member.value for member in annotation])
    elif issubclass(annotation, BaseModel) and annotation not in within:
        for key, field in annotation.model_fields.items():
            yield key
            yield from _choices(field.annotation, [*within, annotation])


def texts_in(value: Any) -> Iterator[str]:
    """Yield all text in a nested value, including its keys."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        for each in value:
            yield from texts_in(each)
    elif isinstance(value, str):
        yield value


def _as_lists(value: Any) -> Any:
    """Return `value` in a form that compares equal after a trip through a file."""
    if isinstance(value, Mapping):
        return {key: _as_lists(each) for key, each in value.items()}
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else repr(value)
