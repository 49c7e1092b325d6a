"""Settings are validated data: how they are declared, typed on a command line, and checked."""

import inspect
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from decimal import Decimal
from os import PathLike
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
)

from zoo.errors import ZooError, suggest

NULL = "null"  # TOML has no None, so settings spell it this way


class Settings(BaseModel):
    """Base of every settings class. A field's docstring is its help in `zoo info` and errors.

    `class Mine(Base, defaults={"gamma": 0.9})` keeps the limits and the help of that field.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def __init_subclass__(cls, defaults: Mapping[str, Any] | None = None, **config: Any) -> None:
        super().__init_subclass__(**config)

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        if defaults := keywords.get("defaults"):
            for name, value in defaults.items():
                field = cls.model_fields[name] = copy(cls.model_fields[name])
                field.default = value
            cls.model_rebuild(force=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        """Match choices in any letter case, and take a lone number for a list of one."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        if get_origin(annotation) is Literal:
            choices = {str(choice).casefold(): choice for choice in get_args(annotation)}
            return choices.get(str(value).casefold(), value)
        if isinstance(value, bool) and _is_number(annotation):
            raise ValueError("expected a number")
        if get_origin(annotation) in (list, tuple) and isinstance(value, int | float):
            return [value]
        return value


def _is_number(annotation: Any) -> bool:
    """Whether it is int or float, perhaps constrained, optional or in a list, and never bool."""
    if get_origin(annotation) is Annotated:
        return _is_number(get_args(annotation)[0])
    members = [member for member in get_args(annotation) if member is not type(None)]
    return all(map(_is_number, members)) if members else annotation in (int, float)


def parse_count(value: Any) -> Any:
    """200000, 200_000, 2e5, 200k or 1.5M as an integer."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d[\d_]*\.?\d*(?:e\+?\d{1,2})?)\s*([kmb]?)", value.strip().lower()):
        count = Decimal(match[1]) * {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}[match[2]]
        if count == int(count):
            return int(count)
    raise ValueError("expected a whole count such as 200000, 2e5, 200k or 1.5M")


def parse_duration(value: Any) -> Any:
    """90, 30s, 10m, 2h or 1h30m as seconds."""
    if not isinstance(value, str):
        return value
    number = r"(\d+(?:\.\d*)?|\.\d+)"
    pattern = f"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?"
    match = re.fullmatch(pattern, value.replace(" ", "").lower())
    if not match or not any(match.groups()):
        raise ValueError("expected a duration such as 30s, 10m or 1h30m")
    hours, minutes, seconds = (float(part) for part in match.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


Count = Annotated[int, BeforeValidator(parse_count)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


def parse_value(text: str) -> Any:
    """The value in KEY=VALUE: TOML if it is TOML, else a list if it has commas, else text."""
    text = text.strip()
    words = {"true": True, "false": False, NULL: None}
    if text.lower() in words:
        return words[text.lower()]
    if text == "None":
        return None
    for candidate in (text, f"0{text}", f"[{text.strip('()')}]"):  # the second is for ".5"
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {candidate}")["value"] if text else text
    return text


def parse_values(text: str) -> list[Any]:
    """The values in A,B,C. One that is a list has brackets, as in [64],[64,64]."""
    parts = [""]
    for piece in re.findall("\"[^\"]*\"|'[^']*'|.", text, re.DOTALL):
        if piece == "," and sum(map(parts[-1].count, "[({")) <= sum(map(parts[-1].count, "])}")):
            parts.append("")
        else:
            parts[-1] += piece
    return [parse_value(part) for part in parts if part.strip()]


def typed(value: Any) -> str:
    """A setting's value as one would type it."""
    if value is None or isinstance(value, str):
        return NULL if value is None else value
    return json.dumps(value, default=str, ensure_ascii=False)


def several(given: Any) -> list[Any]:
    """A list, from none, one or many."""
    one = isinstance(given, str | PathLike | Mapping) or not isinstance(given, Iterable)
    return [] if given is None else [given] if one else list(given)


def settings_class(target: Callable[..., Any]) -> type[Settings]:
    """The `Settings` that an agent or env declares, or else one made from its arguments."""
    declared: type[Settings] | None = getattr(target, "Settings", None)
    if declared is not None:
        return declared
    parameters = inspect.signature(target).parameters.values()
    fields: dict[str, Any] = {
        p.name: (
            p.annotation if get_origin(p.annotation) is Annotated else Any,
            ... if p.default is p.empty else p.default,
        )
        for p in parameters
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p.name != "render_mode"
    }
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return extended(Settings, fields, extra="allow" if open_ended else "forbid")


def extended(base: type[Settings], fields: Mapping[str, Any], **config: Any) -> type[Settings]:
    """A subclass with more fields. It has no source, which pydantic would be slow to look for."""
    config["use_attribute_docstrings"] = False
    return create_model(base.__name__, __base__=base, __cls_kwargs__=config, **fields)


S = TypeVar("S", bound=BaseModel)


def validate(model: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Check `values`, naming each wrong one as the user would type it: `prefix` plus its key."""
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        problems = [_explain(model, problem, prefix) for problem in error.errors()]
        raise ZooError(" ".join(dict.fromkeys(problems))) from error


def _explain(model: type[BaseModel], problem: Mapping[str, Any], prefix: str) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return f"{message}."
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        advice = suggest(key, model.model_fields).replace("mean '", f"mean '{prefix}")
        return f"Unknown setting '{prefix}{key}'. {advice}"
    if problem["type"] == "missing":
        return f"The setting {prefix}{key} has no default. Give it with --set {prefix}{key}=VALUE."
    field = model.model_fields.get(key)
    meaning = f" ({field.description.rstrip('.')})" if field and field.description else ""
    return (
        f"{prefix}{key}{meaning} cannot be {problem['input']!r}: {message[0].lower()}{message[1:]}."
    )


Sections = dict[str, dict[str, Any]]
SECTIONS = ("agent", "env", "run")


def sections(settings: Mapping[str, Any] | None) -> Sections:
    """Both `{"env.size": 8}` and `{"env": {"size": 8}}` as the latter, with every section."""
    result: Sections = {name: {} for name in SECTIONS}
    for key, value in (settings or {}).items():
        section, _, name = key.strip().partition(".")
        if not (name or isinstance(value, Mapping)):
            raise ZooError(
                f"The setting '{key}' needs one of three sections: agent.{key}, env.{key} or "
                f"run.{key}. `zoo info NAME` lists an agent's or an env's settings."
            )
        if section.lower() not in SECTIONS:
            raise ZooError(f"Unknown section '{section}'. {suggest(section, SECTIONS)}")
        result[section.lower()] |= {name: value} if name else value
    return result


def dotted(settings: Sections) -> dict[str, Any]:
    """The other way round: with keys such as "env.size"."""
    return {f"{name}.{key}": value for name, own in settings.items() for key, value in own.items()}


def env_section(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """The env's settings, for a command that trains nothing."""
    given = sections(settings)
    if unused := [f"{section}.{key}" for section in ("agent", "run") for key in given[section]]:
        raise ZooError(f"{unused[0]} only applies to training. Here, set env.* alone.")
    return given["env"]
