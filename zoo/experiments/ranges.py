"""The values that `zoo tune` tries for a setting: LOW..HIGH, LOW..HIGH:log, or a list."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from zoo.errors import ZooError
from zoo.settings.parsing import parse_count, parse_value, parse_values


@dataclass(frozen=True)
class Range:
    distribution: BaseDistribution

    @classmethod
    def of(cls, key: str, spec: Any, resolved: Callable[[str, Any], Any]) -> "Range":
        """Parse a range. `resolved` converts a value as a run would, and raises if invalid."""
        text = spec.replace(" ", "").lower() if isinstance(spec, str) else ""
        if span := re.fullmatch(r"([^,]+?)\.\.([^,:]+)(:log)?", text):
            low, high = (resolved(key, _number(key, end)) for end in span.group(1, 2))
            if not low < high or (span[3] and low <= 0):
                raise ZooError(f"The range of {key} has to rise, and with :log to start above 0.")
            integers = isinstance(low, int) and isinstance(high, int)
            kind = IntDistribution if integers else FloatDistribution
            return cls(kind(low, high, log=bool(span[3])))
        choices = parse_values(spec) if isinstance(spec, str) else spec
        if not isinstance(choices, list | tuple) or len(choices) < 2:
            raise ZooError(
                f"The range of {key} cannot be {spec!r}. Write it as 0..0.1, as 1e-4..1e-2:log, "
                "or as choices such as 8,16,32. --set gives a single value."
            )
        # A study stores only scalar choices, and a list of layers is not one.
        return cls(CategoricalDistribution([json.dumps(resolved(key, each)) for each in choices]))

    def examples(self) -> list[Any]:
        """Return every choice, or both ends."""
        if isinstance(self.distribution, FloatDistribution | IntDistribution):
            return [self.distribution.low, self.distribution.high]
        assert isinstance(self.distribution, CategoricalDistribution)
        return list(map(self.value, self.distribution.choices))

    def value(self, sampled: Any) -> Any:
        if isinstance(self.distribution, CategoricalDistribution):
            return json.loads(sampled)
        return sampled


def _number(key: str, text: str) -> float:
    try:
        number: float = parse_value(text)
        number = parse_count(number) if isinstance(number, str) else number
        if type(number) not in (int, float):
            raise ValueError(text)
    except ValueError as error:
        raise ZooError(f"The range of {key} needs numbers at its ends, not '{text}'.") from error
    return number
