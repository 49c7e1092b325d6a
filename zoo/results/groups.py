"""Groups the runs that differ only in their seed, and names each group by its distinct settings.

A *task* is an env with its settings, as scores are comparable only within one. A *method* is
an agent with all the other settings.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeVar

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError, suggest
from zoo.results.records import Record
from zoo.settings.parsing import typed
from zoo.settings.sections import dotted, merge, sections
from zoo.storage.files import fingerprint
from zoo.training.agents import default_settings
from zoo.training.config import INCIDENTAL
from zoo.training.eval_env import in_words

T = TypeVar("T")
FlatSettings = Mapping[str, Any]
IGNORED = {*INCIDENTAL, "run.seed", "run.episodes_per_point", "run.snapshots"}
OF_TASK = "env.", "run.eval_env"  # how the names of a task's settings begin
SAME_TASK = ("env.frame_stack",)  # it changes what the agent sees, and not what it earns
MAX_VALUE_LENGTH, MAX_SETTINGS = 24, 4  # in a name


@dataclass
class Group:
    task: str
    method: str
    records: list[Record]


def defining_settings(record: Record, without: Collection[str] = ()) -> dict[str, Any]:
    """Return the settings that define a run, other than its agent, env and seed."""
    about = {"preset": "preset", "weights": "weights", "data": "data_sha256"}
    origin = {name: record.about[key] for name, key in about.items() if record.about.get(key)}
    if "data" in origin:
        origin["data"] = str(origin["data"])[:8]
    values = origin | dotted(record.settings)
    if record.eval_env:
        values["run.eval_env"] = _scored_on(record)
    ignored = {*IGNORED, "run.eval_env_name", *without}
    return {key: value for key, value in values.items() if key not in ignored}


def _scored_on(record: Record, rescored: Collection[str] = ()) -> str | None:
    if not (own := record.eval_env):
        return None
    if isinstance(own["settings"], str):  # a page has masked them
        return ", ".join(filter(None, own.values()))
    kept = {key: value for key, value in own["settings"].items() if key not in rescored}
    return in_words(own | {"settings": kept})


def _add_newer_settings(records: Iterable[Record]) -> None:
    """Give older runs the defaults of the settings that only newer runs record."""
    for alike in split(records, lambda record: (record.agent, record.env)):
        known = {key for record in alike for key in dotted(record.settings)}
        for record in alike:
            if not (record.about and (missing := known - dotted(record.settings).keys())):
                continue
            defaults = default_settings(record.agent)
            with suppress(ZooError):
                env = EnvConfig.from_file(record.env, record.settings["env"])
                defaults["env"] = dict(env.resolve().settings)
            newer = {key: value for key, value in dotted(defaults).items() if key in missing}
            record.settings = merge([record.settings, sections(newer)])


def differing(settings: Sequence[FlatSettings]) -> list[str]:
    """Return the keys whose values are not the same in all of `settings`."""
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def split(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    """Group items by `key`, which need not be hashable, in order of first appearance."""
    parts: dict[str, list[T]] = {}
    for item in items:
        parts.setdefault(repr(key(item)), []).append(item)
    return list(parts.values())


def grouped(
    records: Sequence[Record], compare: Iterable[str] = (), rescored: Collection[str] = ()
) -> list[Group]:
    """Group runs by task and method. The env settings in `compare` count towards the method.

    So do those of an evaluation env that are among `rescored`, for which all get other values.
    """
    _add_newer_settings(records)
    known = {key for r in records for key in defining_settings(r) if key.startswith("env.")}
    for key in (compare := list(compare)):
        if key not in known:
            raise ZooError(f"--compare takes an env setting of these runs. {suggest(key, known)}")
    of_task = known - {*SAME_TASK, *compare} | {"run.eval_env"}
    if any(_scored_on(record, rescored) != _scored_on(record) for record in records):
        of_task.remove("run.eval_env")
    parts = split(records, _experiment)
    firsts = [part[0] for part in parts]

    # A method's name uses the same keys on every env, so that it matches across envs.
    task_keys: dict[str, list[str]] = {}
    method_keys: dict[str, list[str]] = defaultdict(list)
    for on_env in split(firsts, lambda record: record.env):
        keys = differing(list(map(defining_settings, on_env)))
        varying = [key for key in keys if key.startswith("env.")]
        task_keys[on_env[0].env] = [key for key in varying if key in of_task]
        for of_agent in split(on_env, lambda record: record.agent):
            # Two presets differ in many settings, and their names say more.
            presets = split(map(defining_settings, of_agent), lambda each: each.get("preset"))
            keys = ["preset", *varying] if len(presets) > 1 else list(varying)
            keys += [key for on_preset in presets for key in differing(on_preset)]
            method_keys[of_agent[0].agent] += [key for key in keys if key not in of_task]
    groups = []
    for first, part in zip(firsts, parts, strict=True):
        task = _name(first.env, defining_settings(first), task_keys[first.env])
        if scored_on := _scored_on(first, rescored):
            task += f", scored on {scored_on}"
        method = _name(first.agent, defining_settings(first), method_keys[first.agent])
        groups.append(Group(task, method, part))
    for alike in split(groups, lambda group: (group.task, group.method)):
        if len(alike) > 1:  # their settings look the same, as 1 and true do
            labels = folder_labels([group.records[0] for group in alike])
            for group, label in zip(alike, labels, strict=True):
                group.method += f" as in {label}"
    return [group for on_task in split(groups, lambda group: group.task) for group in on_task]


def folder_labels(records: Sequence[Record]) -> list[str]:
    """Return the folders of these runs, without the leading part that they share."""
    paths = [record.folder.resolve().parts for record in records]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(parts[shared:]) for parts in paths]


def independent(
    records: Iterable[Record], left_out: dict[str, str], ignoring: Collection[str] = ()
) -> Iterator[Record]:
    """Yield the longest run of each seed, as repeats would make the intervals too narrow.

    Runs that differ only in the settings `ignoring` count as repeats. `left_out` gets the others.
    """

    def key(record: Record) -> object:
        seed = record.folder if record.seed is None else record.seed
        return _experiment(record, ignoring), seed

    _add_newer_settings(records := list(records))
    for repeats in split(records, key):
        kept, *others = sorted(repeats, key=lambda record: -record.duration[0])
        for other in others:
            left_out[str(other.folder)] = f"It has the settings and the seed of {kept.folder}."
        yield kept


def _experiment(record: Record, without: Collection[str] = ()) -> tuple[object, ...]:
    return record.agent, record.env, identity(defining_settings(record, without))


def identity(values: FlatSettings) -> list[tuple[str, Any]]:
    """Return settings in comparable form. Null counts as absent, as in older runs."""
    return sorted((key, v) for key, v in values.items() if key != "preset" and v is not None)


def _name(head: str, values: FlatSettings, keys: Iterable[str]) -> str:
    shown = [
        f"{key.rpartition('.')[2]}={brief(values[key]) if key in values else 'default'}"
        for key in dict.fromkeys(keys)
    ]
    if len(shown) > MAX_SETTINGS:
        rest = shown[MAX_SETTINGS - 1 :]
        shown[MAX_SETTINGS - 1 :] = [f"{len(rest)} more #{fingerprint(repr(rest))}"]
    return ", ".join([head, *shown])


def brief(value: Any) -> str:
    """Shorten a value for use in a name. Different values stay different."""
    text = typed(value)
    if "\n" in text:  # such as a map, where an excerpt would mean nothing
        return f"text #{fingerprint(text)}"
    return text if len(text) <= MAX_VALUE_LENGTH else f"…{text[-12:]} #{fingerprint(text)}"
