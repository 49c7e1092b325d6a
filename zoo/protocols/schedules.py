"""An agent's settings may be schedules, such as cosine:1e-3..0:warmup=5%."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self, TypeVar, cast

from zoo.errors import ZooError, suggest, with_place
from zoo.plugins import imports
from zoo.settings.model import Settings, is_schedulable, validate
from zoo.settings.parsing import parse_count

S = TypeVar("S", bound=Settings)

# Each gives the value between two points, from the fraction of the way.
SHAPES: dict[str, Callable[[float, float, float], float]] = {
    "linear": lambda start, end, way: start + (end - start) * way,
    "cosine": lambda start, end, way: end + (start - end) * (1 + math.cos(math.pi * way)) / 2,
    "exponential": lambda start, end, way: start * (end / start) ** way,
    "step": lambda start, end, way: start,
    "constant": lambda start, end, way: start,
}
SHAPED = re.compile(r"([a-zA-Z]+):([-+.\d][^:]*)((?::[^:]*)*)")
SAMPLES = 100  # of a function, whose values are checked before training


@dataclass(frozen=True)
class Shape:
    """Rises from 0 until `warmup`, and then passes evenly through `points` until `until`.

    Those two are fractions of the budget.
    """

    name: str
    points: list[float]
    warmup: float = 0
    until: float = 1

    @classmethod
    def parse(cls, text: str, budget: int) -> Self:
        if not (match := SHAPED.fullmatch(text.replace(" ", ""))):
            raise ValueError("write a schedule as linear:1e-3..0, or as cosine:1e-3..0:warmup=5%")
        if (name := match[1].lower()) not in SHAPES:
            raise ValueError(f"there is no shape '{name}'. {suggest(name, SHAPES)}".rstrip("."))
        points, options = list(map(float, match[2].split(".."))), {}
        if (len(points) == 1) != (name == "constant"):
            raise ValueError("constant takes one value, and the other shapes FIRST..LAST")
        if name == "exponential" and min(points) <= 0:
            raise ValueError("an exponential schedule needs values above 0")
        for option in match[3].lower().split(":")[1:]:
            key, _, value = option.partition("=")
            if key not in ("warmup", "until"):
                raise ValueError("a schedule's options are such as warmup=5% and until=200k")
            options[key] = _share(value, budget)
        shape = cls(name, points, **options)
        if options.get("until", math.inf) <= shape.warmup:
            raise ValueError("the warm-up has to end before `until`")
        return shape

    def __call__(self, progress: float) -> float:
        if progress < self.warmup:
            return self.points[0] * progress / self.warmup
        if progress >= self.until:
            return self.points[-1]
        stages = len(self.points) if self.name in ("step", "constant") else len(self.points) - 1
        stage, way = divmod(stages * (progress - self.warmup) / (self.until - self.warmup), 1)
        start, end = [*self.points, *self.points[-1:] * 2][int(stage) :][:2]
        return SHAPES[self.name](start, end, way)


def _share(text: str, budget: int) -> float:
    """Return a time as a fraction of the budget. Steps may exceed that, as in a short trial run."""
    with suppress(ValueError):
        if not text.endswith("%"):
            return cast(int, parse_count(text)) / budget
        if 0 <= (percent := float(text[:-1])) <= 100:
            return percent / 100
    raise ValueError(f"'{text}' is neither a share of the budget such as 5% nor steps such as 10k")


class Schedule:
    """One setting's schedule, and its present `value`."""

    def __init__(self, name: str, text: str, budget: int) -> None:
        self._subject = f"agent.{name} cannot be '{text}'"
        self._function: Any
        if imports.CODE_NAME.fullmatch(text) and text.partition(":")[0] not in SHAPES:
            if text not in imports.named():  # calling it could do anything
                raise imports.refusal("schedule", text, text)
            self._function = imports.attribute(text)
            if not callable(self._function):
                raise ZooError(f"{self._subject}: that module has no such function.")
            values = [self.at(sample / SAMPLES) for sample in range(SAMPLES + 1)]
        else:
            try:
                self._function = Shape.parse(text, budget)
            except ValueError as error:
                raise ZooError(f"{self._subject}: {error}.") from error
            values = self._function.points
        self.extremes, self.value = (min(values), max(values)), self.at(0)

    def at(self, progress: float) -> float:
        try:
            value = self._function(progress)
        except Exception as error:
            cause = f"at progress {progress:g} it failed ({with_place(error)})"
            raise ZooError(f"{self._subject}: {cause}.") from error
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise ZooError(f"{self._subject}: at progress {progress:g} it gives {value!r}.")
        return float(value)


class Following(float):
    """What a scheduled setting holds while its agent is built, so that parts can follow it."""

    schedule: Schedule


def present(number: float) -> float:
    """Return the present value of a number that was read from the settings in `__init__`."""
    return number.schedule.value if type(number) is Following else number


def with_schedules(
    model: type[S], values: Mapping[str, Any], budget: int
) -> tuple[S, dict[str, Schedule]]:
    """Validate an agent's settings. Return them with numbers alone, and their schedules by name.

    A schedule may reach 0, even where the setting itself has to be above it.
    """
    allowed = [name for name, field in model.model_fields.items() if is_schedulable(field)]
    schedules = {}
    for name, value in values.items():
        if name in allowed and isinstance(value, str) and (":" in value or ".." in value):
            schedules[name] = Schedule(name, value, budget)
        elif name in model.model_fields and is_shape(value):
            raise ZooError(
                f"agent.{name} takes no schedule, as the agent may read it only once. These do: "
                f"{', '.join(allowed) or 'none'}. A setting of your own does, if its type is "
                "zoo.Schedulable."
            )
    numbers = {**values, **{k: v.extremes[1] or v.extremes[0] for k, v in schedules.items()}}
    for name, schedule in schedules.items():
        if lowest := schedule.extremes[0]:
            validate(model, numbers | {name: lowest}, "agent.")
    return validate(model, numbers, "agent."), schedules


def is_shape(value: object) -> bool:
    """Return True for the text of a schedule that is not a function. It holds only numbers."""
    pattern = rf"({'|'.join(SHAPES)}):[-+.\de]+(:(warmup|until)=[\d._e]+[kmb%]?)*"
    return isinstance(value, str) and bool(re.fullmatch(pattern, value.replace(" ", "").lower()))
