"""Finds each run's env among the factories that a user has passed again."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from zoo.envs.config import FACTORY
from zoo.errors import ZooError
from zoo.process_state import preserved
from zoo.protocols.provenance import ENV, EVAL_ENV
from zoo.results.records import Record, factory_name
from zoo.results.scores import require_unchanged_env
from zoo.settings.parsing import several

Factory = Callable[..., Any]
Factories = Factory | Sequence[Factory]


def with_factories(
    records: Sequence[Record], envs: Factories, eval_envs: Factories, assume_same: bool
) -> list[Record]:
    """Return the runs, each with the factories that build what it had, and named after its own.

    A run that none fits gets the only one, if there is just one, and scoring it then says why not.
    """
    envs, eval_envs = several(envs), several(eval_envs)
    if not all(map(callable, [*envs, *eval_envs])):
        raise ZooError("`env` and `eval_env` take the functions that the runs were given.")
    return [_matched(record, envs, eval_envs, assume_same) for record in records]


def _matched(
    record: Record, envs: Sequence[Factory], eval_envs: Sequence[Factory], assume_same: bool
) -> Record:
    if record.env == FACTORY and envs:
        checksums = {key: each for key, each in record.checksums.items() if key != EVAL_ENV}
        of_training = replace(record, about=record.about | {"checksums": checksums})
        fitting = next((f for f in envs if _fits(replace(of_training, factory=f))), None)
        only = envs[0] if len(envs) == 1 else None
        record = replace(record, factory=fitting or only)
        if record.factory and (fitting or assume_same):
            record.about = record.about | {"env": factory_name(record.factory)}
    if record.settings["run"].get("eval_env_name") == FACTORY and eval_envs:
        fitting = next((f for f in eval_envs if _fits(replace(record, eval_factory=f))), None)
        record = replace(
            record, eval_factory=fitting or (eval_envs[0] if len(eval_envs) == 1 else None)
        )
    return record


def _fits(record: Record) -> bool:
    """Return True if the run's checksums are those of its factories. Older runs have none."""
    with suppress(ZooError), preserved():
        require_unchanged_env(record, {})
        return ENV in record.checksums
    return False
