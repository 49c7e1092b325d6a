"""The env that a run is evaluated on, where run.eval_env makes it differ from that of training."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from zoo.envs.config import FACTORY, EnvConfig, EnvLike
from zoo.envs.description import EnvDescription
from zoo.errors import ZooError
from zoo.plugins import imports
from zoo.policies.opponents import describe
from zoo.settings.env import WrapperSettings
from zoo.settings.parsing import typed
from zoo.settings.withheld import require_supplied
from zoo.spaces import layout
from zoo.training.config import RunSettings

KEY = "eval_env"
NAME = "eval_env_name"


@dataclass(frozen=True)
class Envs:
    """A run's envs. Those of training and of evaluation are one, unless they `are_apart`."""

    config: EnvConfig
    training: EnvDescription
    eval_config: EnvConfig
    evaluation: EnvDescription

    @classmethod
    def of(
        cls,
        config: EnvConfig,
        training: EnvDescription,
        run: RunSettings,
        given: EnvLike | None,
        typed_keys: Iterable[str] = (),
    ) -> Self:
        """`given` is the class or the factory of the evaluation env, if the user passed one."""
        if not (summary(dict(run)) or given):
            return cls(config, training, config, training)
        own = eval_config(config, dict(run), given).with_typed(typed_keys)
        return cls(config, training, own, describe_like(own, training))

    @property
    def are_apart(self) -> bool:
        return self.evaluation is not self.training


def folded(run: Mapping[str, Any]) -> tuple[dict[str, Any], EnvLike | None]:
    """Return run.* settings as a run records them, and any class or factory that was among them.

    That moves each key such as "eval_env.data" into one table, and an env's name to its own key.
    """
    result = {key: value for key, value in run.items() if not key.startswith(f"{KEY}.")}
    given, code = run.get(KEY), None
    if callable(given) or isinstance(given, EnvConfig):
        code = EnvConfig.of(given)
        given = code.alias or code.name
    if isinstance(given, str):
        result[NAME], given = given, None
    if not isinstance(given, Mapping | None):
        raise ZooError(f"run.{KEY} is an env or a table of its settings, and not {given!r}.")
    table = {**(given or {}), **{k.partition(".")[2]: run[k] for k in run if k not in result}}
    if table.get("wrappers"):
        table["wrappers"] = _by_name(table["wrappers"])
    return result | {KEY: table or None}, code


def _by_name(wrappers: Any) -> Any:
    if isinstance(wrappers, Mapping):
        return {**wrappers, "name": _by_name(wrappers.get("name"))}
    if isinstance(wrappers, list | tuple):
        return list(map(_by_name, wrappers))
    return imports.name_of(wrappers) if callable(wrappers) else wrappers


def eval_config(training: EnvConfig, run: Mapping[str, Any], given: EnvLike | None) -> EnvConfig:
    """Return the evaluation env. Another env gets the wrappers and the like of `training`."""
    overrides, name = run.get(KEY) or {}, run.get(NAME)
    require_supplied(overrides, f"run.{KEY}")
    if given is not None and not name:
        raise ZooError("This run has no evaluation env of its own. Drop `eval_env`.")
    if not name:
        return training.updated(overrides)
    if given is None and name == FACTORY:
        raise ZooError(
            "This run is evaluated on an env from a Python factory. Pass that as `eval_env`."
        )
    other = EnvConfig.from_file(name) if given is None else EnvConfig.of(given)
    if not (other.is_same_env(name) or other.alias == name):
        raise ZooError(f"This run is evaluated on {name}, not {other.name}.")
    if (entry := other.entry) and entry.alias is not None:
        other = EnvConfig.of(name)
    # An argument such as `data` may be just what sets the other env apart.
    is_same = name != FACTORY and training.is_same_env(name)
    shared = {
        key: value
        for key, value in training.settings.items()
        if is_same or (key in WrapperSettings.model_fields and key != "time_limit")
    }
    return other.updated(shared | dict(other.settings) | overrides)


def describe_like(config: EnvConfig, training: EnvDescription) -> EnvDescription:
    """Describe the evaluation env, and refuse one that the run's policy could not play."""
    try:
        env = describe(config)
        if not training.roles:
            env = env.for_one_policy()
    except ZooError as error:
        raise ZooError(f"In run.{KEY}: {error}") from error
    for what, own, trained in zip(_COMPARED, _facts(env), _facts(training), strict=True):
        if own != trained:
            raise ZooError(
                f"run.{KEY} has to have the {what} of the training env, which are {trained}. Its "
                f"own are {own}."
            )
    return env


_COMPARED = "players", "observations", "actions", "action masks"


def _facts(env: EnvDescription) -> tuple[str, ...]:
    seats = [env.for_role(role) for role in env.roles] or [env]
    return (
        ", ".join(env.roles) or ("two rivals" if env.two_player else "of one role"),
        ", ".join(layout(each.observation_space) for each in seats),
        ", ".join(str(each.action_space) for each in seats),
        "on" if env.has_masks else "off",
    )


def summary(run: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return what a result says of the evaluation env, or None if that is the training env."""
    if not (run.get(KEY) or run.get(NAME)):
        return None
    return {"name": run.get(NAME), "settings": run.get(KEY) or {}}


def in_words(env: Mapping[str, Any]) -> str:
    """Return a `summary` as text, such as "data=test.csv"."""
    settings = (f"{key}={typed(value)}" for key, value in env["settings"].items())
    return ", ".join(filter(None, [env["name"], *settings]))
