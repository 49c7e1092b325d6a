"""An Optuna study in SQLite, whose trials are runs."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import optuna
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from zoo.errors import ZooError, one_line
from zoo.experiments.jobs import require_same
from zoo.experiments.planner import EarlierRun
from zoo.experiments.ranges import Range
from zoo.settings.sections import SECTIONS, sections
from zoo.storage.archive import FORMAT, blaming, check_format
from zoo.storage.files import inside
from zoo.storage.run_folder import STUDY, TRIALS

NAME = "zoo"
RANDOM_TRIALS = 8  # this many are sampled at random before TPE takes over
UNPRUNED_TRIALS = 4  # this many have to finish before any is pruned
WARMUP_PERCENT = 30  # no trial is pruned in this part of its budget


class Study:
    def __init__(
        self, storage: optuna.storages.RDBStorage, ranges: Mapping[str, Range], seed: int
    ) -> None:
        self._storage, self._ranges, self._seed = storage, ranges, seed
        pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, WARMUP_PERCENT)
        self._study = optuna.create_study(
            storage=storage, study_name=NAME, direction="maximize", pruner=pruner,
            load_if_exists=True,
        )  # fmt: skip

    def require_subject(
        self, path: Path, subject: Mapping[str, Any], origin: Mapping[str, Any]
    ) -> None:
        """Raise if anything but the tuned values changed, as trials would not be comparable.

        A new study also stores `origin`, which says where its settings and ranges came from.
        """
        ranges = {f"the range of {key}": str(r.distribution) for key, r in self._ranges.items()}
        wanted = json.loads(json.dumps({**subject, "ranges": sorted(self._ranges), **ranges}))
        if NAME not in self._study.user_attrs:
            self._study.set_user_attr(NAME, {"format": FORMAT, "subject": wanted, **origin})
        check_format(path, self._study.user_attrs[NAME]["format"])
        require_same(path, self._study.user_attrs[NAME]["subject"], wanted)

    def trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def open_trials(self, total: int) -> Iterator[optuna.Trial]:
        """Yield the interrupted trials, and then new ones until there are `total`."""
        study_id = self._storage.get_study_id_from_name(NAME)
        for number in [t.number for t in self.trials() if t.state == TrialState.RUNNING]:
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
            trial = optuna.Trial(self._study, trial_id)
            if trial.params.keys() == self._ranges.keys():
                yield trial
            else:  # the driver was killed while sampling it
                self._study.tell(trial, state=TrialState.FAIL)
        while (number := len(self.trials())) < total:
            # With one seed for the sampler, a resumed study would sample its first trials again.
            seed = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
            self._study.sampler = TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
            yield self._study.ask({key: each.distribution for key, each in self._ranges.items()})

    def settings(self, trial: optuna.Trial | FrozenTrial) -> dict[str, Any]:
        return {key: self._ranges[key].value(sampled) for key, sampled in trial.params.items()}

    def should_prune(self, trial: optuna.Trial, percent: int, value: float) -> bool:
        """Report a value, and return True if the trial's best is below the median so far."""
        if percent not in self.trials()[trial.number].intermediate_values:
            trial.report(value, percent)
        return percent < 100 and trial.should_prune()

    def finish(self, trial: optuna.Trial, value: float) -> None:
        self._study.tell(trial, value)

    def prune(self, trial: optuna.Trial) -> None:
        self._study.tell(trial, state=TrialState.PRUNED)

    def fail(self, trial: optuna.Trial, cause: str) -> None:
        trial.set_user_attr("error", cause)
        self._study.tell(trial, state=TrialState.FAIL)

    def best(self, count: int) -> list[FrozenTrial]:
        finished = [trial for trial in self.trials() if trial.state == TrialState.COMPLETE]
        return sorted(finished, key=lambda trial: -(trial.value or 0))[:count]

    def summaries(self) -> list[dict[str, Any]]:
        statuses = {"COMPLETE": "finished", "PRUNED": "pruned", "FAIL": "failed"}
        return [
            {
                "trial": trial.number,
                "status": statuses.get(trial.state.name, "unfinished"),
                "score": trial.value if trial.state == TrialState.COMPLETE else None,
                "settings": self.settings(trial),
                "error": trial.user_attrs.get("error"),
            }
            for trial in self.trials()
        ]


@dataclass(frozen=True)
class Beginning:
    """What a stored study was begun with."""

    untuned: EarlierRun
    ranges: dict[str, Range]
    """Empty if no trial has been sampled."""
    has_named_ranges: bool
    """True if they are known to be from --range."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not inside(folder, STUDY).is_file():
            return None
        with _storage(folder) as storage:
            if NAME not in optuna.get_all_study_names(storage):
                return None
            study = optuna.load_study(study_name=NAME, storage=storage)
            stored, trials = study.user_attrs.get(NAME), study.get_trials(deepcopy=False)
        if stored is None:
            return None
        with blaming(folder / STUDY):
            check_format(folder / STUDY, stored["format"])
            subject = stored["subject"]
            settings = sections(
                {k: v for k, v in subject.items() if k.split(".")[0] in SECTIONS and "." in k}
            )
            about = stored.get("about") or {"preset": _preset_name(folder)}
            sampled = (
                t.distributions for t in trials if sorted(t.distributions) == subject["ranges"]
            )
            ranges = {key: Range(each) for key, each in next(sampled, {}).items()}
            return cls(EarlierRun(about, settings), ranges, stored.get("has_named_ranges", False))


def _preset_name(folder: Path) -> str:
    """Return the preset of a study of format 1 or 2, which only its runs name."""
    for path in (*folder.glob("rechecks/untuned/*"), *sorted(folder.glob(f"{TRIALS}/*"))):
        if run := EarlierRun.read(path):
            return str(run.about.get("preset"))
    return "none"


@contextmanager
def opened(
    folder: Path,
    ranges: Mapping[str, Range],
    seed: int,
    subject: Mapping[str, Any],
    origin: Mapping[str, Any] | None = None,
) -> Iterator[Study]:
    with _storage(folder) as storage:
        study = Study(storage, ranges, seed)
        study.require_subject(folder / STUDY, subject, origin or {})
        yield study


@contextmanager
def _storage(folder: Path) -> Iterator[optuna.storages.RDBStorage]:
    path, verbosity = inside(folder, STUDY), optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        # A path may contain characters that are special in a URL.
        connect = {"creator": lambda: sqlite3.connect(path)}
        storage = optuna.storages.RDBStorage(f"sqlite:///{STUDY}", engine_kwargs=connect)
        try:
            yield storage
        finally:
            storage.remove_session()
            storage.engine.dispose()
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        cause = one_line(getattr(error, "orig", error))
        raise ZooError(
            f"Cannot use {path} ({cause}). Make room if the disk is full, or choose another --out."
        ) from error
    finally:
        optuna.logging.set_verbosity(verbosity)
