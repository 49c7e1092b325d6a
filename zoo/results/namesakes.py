"""Gives different names to envs, agents and starting weights that have only their name in common.

A run without checksums is known by its names alone, unless those say nothing, as <factory> does.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from zoo.protocols.provenance import AGENT, BUILT, ENV, EVAL_ENV, OPPONENT, is_anonymous
from zoo.results.groups import OF_TASK, defining_settings, folder_labels, identity, split
from zoo.results.records import Record

Keys = list[Hashable]  # one for each run, and equal only for runs that are known to be alike

log = logging.getLogger("zoo")


def told_apart(records: Sequence[Record]) -> list[Record]:
    """Return the runs, with each name that stands for several things as "NAME as in FOLDER"."""
    kinds: list[tuple[str, Callable[[Record], str], Callable[[Sequence[Record]], Keys]]] = [
        ("env", lambda run: run.env, _env_keys),
        ("agent", lambda run: run.agent, _agent_keys),
        ("weights", lambda run: str(run.about.get("weights", "")), _weights_keys),
    ]
    renamed: dict[int, dict[str, str]] = defaultdict(dict)
    for kind, name_of, keys_of in kinds:
        for runs in split(records, name_of):
            variants = split(zip(runs, keys_of(runs), strict=True), lambda pair: pair[1])
            if len(variants) == 1:
                continue
            name, labels = name_of(runs[0]), folder_labels([each[0][0] for each in variants])
            for variant, label in zip(variants, labels, strict=True):
                for run, _ in variant:
                    renamed[id(run)][kind] = f"{name} as in {label}".strip()
            log.warning(
                "The runs with the %s '%s' are not known to have had the same one, so they are "
                "kept apart. If they did, add --assume-same.",
                kind,
                name,
            )
    return [replace(run, about=run.about | renamed[id(run)]) for run in records]


def _code_keys(runs: Sequence[Record], key: str, name: str) -> Keys:
    def unrecorded(run: Record) -> Hashable:
        if is_anonymous(name):
            return run.folder
        # A registered name has its meaning from a package, and module:Name from the user's file.
        # Whoever adds seeds to a sweep says that they are of one env and agent.
        peers = runs if ":" not in name else [each for each in runs if _in_one_sweep(run, each)]
        recorded = {each.checksums[key] for each in peers if key in each.checksums}
        return min(recorded) if len(recorded) == 1 else None

    return [run.checksums.get(key) or unrecorded(run) for run in runs]


def _in_one_sweep(first: Record, second: Record) -> bool:
    """Return True for two seeds of one combination, in a sweep or in a study's recheck."""
    is_seed = (each.folder.name == f"seed-{each.seed}" for each in (first, second))
    return all(is_seed) and first.folder.parent == second.folder.parent


def _agent_keys(runs: Sequence[Record]) -> Keys:
    """Tell agents apart by their code, and by that of a part whose name stands for several."""
    parts = [{item for item in run.checksums.items() if ":" in item[0]} for run in runs]
    versions = Counter(name for name, _ in set().union(*parts))
    edited = [frozenset(item for item in each if versions[item[0]] > 1) for each in parts]
    return list(zip(_code_keys(runs, AGENT, runs[0].agent), edited, strict=True))


def _env_keys(runs: Sequence[Record]) -> Keys:
    """Tell envs apart by their code, and those with equal code and settings by what was built."""
    codes = _code_keys(runs, ENV, runs[0].env)
    for index, run in enumerate(runs):
        if codes[index] == run.folder and run.env == "unknown":  # all there is of it is its data
            codes[index] = run.about.get("data_sha256") or run.folder
    plans = [(code, _env_settings(run)) for run, code in zip(runs, codes, strict=True)]
    builds = [tuple(map(run.checksums.get, (BUILT, OPPONENT, EVAL_ENV))) for run in runs]
    outcomes = defaultdict(set)
    for plan, build in zip(plans, builds, strict=True):
        if any(build):
            outcomes[plan].add(build)
    return [
        (code, build) if len(outcomes[plan]) > 1 else code
        for code, plan, build in zip(codes, plans, builds, strict=True)
    ]


def _env_settings(run: Record) -> str:
    settings = identity(defining_settings(run, without=["env.frame_stack"]))
    return repr([(key, value) for key, value in settings if key.startswith(OF_TASK)])


def _weights_keys(runs: Sequence[Record]) -> Keys:
    return [str(run.about.get("weights_sha256") or "") for run in runs]
