"""Parses and formats values as users type them."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from os import PathLike
from typing import Any

NULL = "null"  # TOML has no None, so settings spell it this way


def parse_count(value: object) -> object:
    """Parse 200000, 200_000, 2e5, 200k or 1.5M as an integer."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d[\d_]*\.?\d*(?:e\+?\d{1,2})?)\s*([kmb]?)", value.strip().lower()):
        count = Decimal(match[1]) * {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}[match[2]]
        if count == int(count):
            return int(count)
    raise ValueError("expected a whole count such as 200000, 2e5, 200k or 1.5M")


def parse_duration(value: object) -> object:
    """Parse 90, 30s, 10m, 2h or 1h30m as seconds."""
    if not isinstance(value, str):
        return value
    number = r"(\d+(?:\.\d*)?|\.\d+)"
    pattern = f"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?"
    match = re.fullmatch(pattern, value.replace(" ", "").lower())
    if not match or not any(match.groups()):
        raise ValueError("expected a duration such as 30s, 10m or 1h30m")
    hours, minutes, seconds = (float(part) for part in match.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def parse_value(text: str) -> Any:
    """Parse the value in KEY=VALUE as TOML, or else as a list if it has commas, or else as text."""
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
    """Parse the values in A,B,C. A value that is a list has brackets, as in [64],[64,64]."""
    parts = [""]
    for piece in re.findall("\"[^\"]*\"|'[^']*'|.", text, re.DOTALL):
        if piece == "," and sum(map(parts[-1].count, "[({")) <= sum(map(parts[-1].count, "])}")):
            parts.append("")
        else:
            parts[-1] += piece
    return [parse_value(part) for part in parts if part.strip()]


def typed(value: object) -> str:
    """Format a setting's value as a user would type it."""
    if value is None:
        return NULL
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def several(value: object) -> list[Any]:
    """Turn None, a single value or an iterable into a list."""
    if isinstance(value, Iterable) and not isinstance(value, str | PathLike | Mapping):
        return list(value)
    return [] if value is None else [value]
