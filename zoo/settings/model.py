"""Declares and validates settings."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import copy
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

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
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from zoo.errors import ZooError, suggest
from zoo.settings.parsing import parse_count, parse_duration


class Settings(BaseModel):
    """Base of every settings class. A field's docstring is its help in `zoo info` and errors.

    `class Mine(Base, defaults={"gamma": 0.9})` keeps the limits and the help of that field.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    _declared: ClassVar[set[str]] = set()  # the fields whose defaults this very class sets
    # For a class from a signature: what goes to **kwargs, and the defaults of a dataclass.
    _hidden: ClassVar[Mapping[str, FieldInfo]] = {}
    # Tables whose keys are known though their default is None, as highway-env's `config` is.
    _examples: ClassVar[Mapping[str, object]] = {}

    def __init_subclass__(cls, defaults: Mapping[str, Any] | None = None, **config: Any) -> None:
        super().__init_subclass__(**config)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Refuse a misspelt name, which pydantic would set to no effect."""
        fields = type(self).model_fields
        for name in update or ():
            if name not in fields and self.model_extra is None:
                raise ZooError(f"Unknown setting '{name}'. {suggest(name, fields)}")
        return super().model_copy(update=update, deep=deep)

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        cls._declared = {*inspect.get_annotations(cls), *(keywords.get("defaults") or ())}
        if defaults := keywords.get("defaults"):
            for name, value in defaults.items():
                if name not in cls.model_fields:
                    advice = suggest(name, cls.model_fields)
                    raise ZooError(f"{cls.__name__} has no setting '{name}'. {advice}")
                field = cls.model_fields[name] = copy(cls.model_fields[name])
                field.default, field.default_factory, field.validate_default = value, None, True
            cls.model_rebuild(force=True)

    @field_validator("*", mode="before")
    @classmethod
    def _normalize(cls, value: Any, info: ValidationInfo) -> Any:
        """Match choices in any letter case, and accept a single number as a list of one."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        if choices := {str(choice).casefold(): choice for choice in choices_of(annotation)}:
            return choices.get(str(value).casefold(), value)
        if isinstance(value, bool) and _is_number(annotation):
            raise ValueError("expected a number")
        if get_origin(annotation) in (list, tuple) and isinstance(value, int | float):
            return [value]
        return value


def choices_of(annotation: Any) -> tuple[Any, ...]:
    """Return the values of a Literal, which may be optional, or none for any other type."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    match get_args(annotation):
        case (inner, other) if other is type(None) and get_origin(inner) is Literal:
            return *get_args(inner), None
    return ()


def _is_number(annotation: Any) -> bool:
    """Return True for int or float, also if constrained, optional or in a list."""
    if get_origin(annotation) is Annotated:
        return _is_number(get_args(annotation)[0])
    members = [member for member in get_args(annotation) if member is not type(None)]
    return all(map(_is_number, members)) if members else annotation in (int, float)


Count = Annotated[int, BeforeValidator(parse_count)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
SCHEDULABLE = "takes a schedule"
Schedulable = Annotated[float, SCHEDULABLE]  # the agent has to read it anew at each use


def is_schedulable(field: FieldInfo) -> bool:
    optional = (getattr(each, "__metadata__", ()) for each in get_args(field.annotation))
    return any(SCHEDULABLE in marks for marks in (field.metadata, *optional))


def settings_class(target: Callable[..., Any], skipped: Collection[str] = ()) -> type[Settings]:
    """Return the `Settings` that an agent or env declares, or derive one from its signature."""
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
        if p.name not in skipped
    }
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
    model = extended(Settings, fields, extra="allow" if open_ended else "forbid")
    hidden = {name: Field(v) for name, v in argument_defaults(target).items() if name not in fields}
    if dataclasses.is_dataclass(target):  # its signature has a placeholder for each factory
        for each in dataclasses.fields(target):
            if each.init and each.default_factory is not dataclasses.MISSING:
                hidden[each.name] = Field(default_factory=each.default_factory)
    model._hidden = hidden
    with suppress(Exception):  # few envs have this method, and it may need an instance
        model._examples = {"config": getattr(target, "func", target).default_config()}  # type: ignore[union-attr]
    return model


def argument_defaults(target: Callable[..., Any]) -> dict[str, Any]:
    """Return the arguments that `target` is known to take, with their defaults or None.

    With **kwargs, they include those of a class's ancestors, and the `keywords` of a partial.
    """
    inner, keywords = target, {}
    if not isinstance(target, type) and isinstance(getattr(target, "keywords", None), Mapping):
        inner, keywords = getattr(target, "func", target), target.keywords  # type: ignore[attr-defined]
    ancestors = inner.__mro__[:-1] if isinstance(inner, type) else ()
    chain: list[Any] = [target, *ancestors]
    found: dict[str, Any] = dict(keywords)
    for each in chain:
        try:
            parameters = inspect.signature(each).parameters.values()
        except ValueError:  # it is written in C
            break
        for p in parameters:
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                found.setdefault(p.name, None if p.default is p.empty else p.default)
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return found


def setting_names(model: type[Settings]) -> list[str]:
    return [*model.model_fields, *model._hidden]


def default_of(model: type[Settings], name: str) -> Any:
    """Return a setting's default, or None if it has none that stands alone."""
    field = model._hidden.get(name) or model.model_fields.get(name)
    if field and field.default_factory:
        with suppress(ValueError):  # the factory needs the other settings
            return field.get_default(call_default_factory=True)
    return None if field is None or field.default is PydanticUndefined else field.default


def example_of(model: type[Settings], name: str) -> Any:
    """Return a value that shows the keys of a setting that is a table, or None."""
    return model._examples[name] if name in model._examples else default_of(model, name)


def extended(base: type[Settings], fields: Mapping[str, Any], **config: Any) -> type[Settings]:
    """Return a subclass with more fields, without pydantic's slow search for its source."""
    config["use_attribute_docstrings"] = False
    return create_model(base.__name__, __base__=base, __cls_kwargs__=config, **fields)


S = TypeVar("S", bound=BaseModel)


def validate(model: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Validate `values`. An error names each wrong setting as `prefix` plus its key."""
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
    if problem["type"] in ("extra_forbidden", "missing") and len(problem["loc"]) > 1:
        fault = "is missing" if problem["type"] == "missing" else "is unknown"
        return f"The setting {prefix}{'.'.join(map(str, problem['loc']))} {fault}."
    if problem["type"] == "extra_forbidden":
        advice = suggest(key, model.model_fields).replace("mean '", f"mean '{prefix}")
        return f"Unknown setting '{prefix}{key}'. {advice}"
    if problem["type"] == "missing":
        return f"The setting {prefix}{key} has no default. Give it with --set {prefix}{key}=VALUE."
    field = model.model_fields.get(key)
    meaning = f" ({field.description.rstrip('.')})" if field and field.description else ""
    reason = message[0].lower() + message[1:]
    return f"{prefix}{key}{meaning} cannot be {problem['input']!r}: {reason}."
