"""Runs that differ in their seed alone are a group, named by what sets it apart from the others.

A *task* is an env with its settings, as scores compare only within one. A *method* is an agent
with all the other settings.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from zoo.errors import ZooError, suggest
from zoo.results.records import Record
from zoo.settings.parsing import typed
from zoo.settings.sections import dotted
from zoo.storage.files import fingerprint
from zoo.training.config import INCIDENTAL

T = TypeVar("T")
Facts = Mapping[str, Any]
UNSEEN = {*INCIDENTAL, "run.seed", "run.episodes_per_point", "run.snapshots"}
SAME_TASK = ("env.frame_stack",)  # it changes what the agent sees, and not what it earns
LONGEST_VALUE, MOST_SETTINGS = 24, 4  # in a name


@dataclass
class Group:
    task: str
    method: str
    records: list[Record]


def facts(record: Record, without: Collection[str] = ()) -> dict[str, Any]:
    """All that decides what a run is, apart from its agent, env and seed."""
    about = {"preset": "preset", "weights": "weights", "data": "data_sha256"}
    origin = {name: record.about[key] for name, key in about.items() if record.about.get(key)}
    origin |= {"data": str(origin["data"])[:8]} if "data" in origin else {}
    every = origin | dotted(record.settings)
    return {key: value for key, value in every.items() if key not in UNSEEN and key not in without}


def differing(many: Sequence[Facts]) -> list[str]:
    keys = dict.fromkeys(key for each in many for key in each)
    return [key for key in keys if any(each.get(key) != many[0].get(key) for each in many)]


def split(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    parts: dict[str, list[T]] = {}
    for item in items:
        parts.setdefault(repr(key(item)), []).append(item)
    return list(parts.values())


def grouped(records: Sequence[Record], compare: Iterable[str] = ()) -> list[Group]:
    """`compare` lists env settings that are to be part of the method."""
    known = {key for record in records for key in facts(record) if key.startswith("env.")}
    for key in (compare := list(compare)):
        if key not in known:
            raise ZooError(f"--compare takes an env setting of these runs. {suggest(key, known)}")
    of_task = known - {*SAME_TASK, *compare}
    parts = split(records, lambda record: (record.agent, record.env, identity(facts(record))))
    firsts = [part[0] for part in parts]

    # An agent's name has the same keys on every env, so that a method is known across them.
    task_keys: dict[str, list[str]] = {}
    method_keys: dict[str, list[str]] = defaultdict(list)
    for on_env in split(firsts, lambda record: record.env):
        apart = [key for key in differing(list(map(facts, on_env))) if key.startswith("env.")]
        task_keys[on_env[0].env] = [key for key in apart if key in of_task]
        for kin in split(on_env, lambda record: record.agent):
            # Two presets differ in many settings, and their names say more.
            presets = split(map(facts, kin), lambda own: own.get("preset"))
            keys = ["preset"] * (len(presets) > 1) + apart
            keys += [key for alike in presets for key in differing(alike)]
            method_keys[kin[0].agent] += [key for key in keys if key not in of_task]
    groups = [
        Group(
            _name(first.env, facts(first), task_keys[first.env]),
            _name(first.agent, facts(first), method_keys[first.agent]),
            part,
        )
        for first, part in zip(firsts, parts, strict=True)
    ]
    return [group for on_task in split(groups, lambda group: group.task) for group in on_task]


def independent(
    records: Iterable[Record], left_out: dict[str, str], alike: Collection[str] = ()
) -> Iterator[Record]:
    """A seed that ran twice says no more than once, and would make intervals look narrow.

    Runs that differ only in the settings `alike` count as the same, and the longest is kept.
    """

    def run(record: Record) -> Any:
        seed = record.folder if record.seed is None else record.seed
        return record.agent, record.env, identity(facts(record, alike)), seed

    for twins in split(records, run):
        kept, *others = sorted(twins, key=lambda record: -record.reach[0])
        for other in others:
            left_out[str(other.folder)] = f"It has the settings and the seed of {kept.folder}."
        yield kept


def identity(values: Facts) -> list[tuple[str, Any]]:
    """A setting that is null counts as absent, as it is in runs from before the agent had it."""
    return sorted((key, v) for key, v in values.items() if key != "preset" and v is not None)


def _name(head: str, values: Facts, keys: Iterable[str]) -> str:
    shown = [
        f"{key.rpartition('.')[2]}={brief(values[key]) if key in values else 'default'}"
        for key in dict.fromkeys(keys)
    ]
    if len(shown) > MOST_SETTINGS:
        rest = shown[MOST_SETTINGS - 1 :]
        shown[MOST_SETTINGS - 1 :] = [f"{len(rest)} more #{fingerprint(repr(rest))}"]
    return ", ".join([head, *shown])


def brief(value: Any) -> str:
    """A value as it stands in a name. Different values stay different."""
    text = typed(value)
    if "\n" in text:  # such as a map, of which no piece says anything
        return f"text #{fingerprint(text)}"
    return text if len(text) <= LONGEST_VALUE else f"…{text[-12:]} #{fingerprint(text)}"
