"""An Optuna study in SQLite, whose trials are runs."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from zoo.errors import ZooError, one_line
from zoo.experiments.jobs import require_same
from zoo.experiments.ranges import Range
from zoo.storage.archive import FORMAT, check_format
from zoo.storage.files import inside
from zoo.storage.run_folder import STUDY

NAME = "zoo"
RANDOM_TRIALS = 8  # before the sampler models anything
UNPRUNED_TRIALS = 4  # that have to finish before any is pruned
WARM_UP = 30  # per cent of the budget, in which no trial is pruned


class Study:
    def __init__(
        self, storage: optuna.storages.RDBStorage, ranges: Mapping[str, Range], seed: int
    ) -> None:
        self._storage, self._ranges, self._seed = storage, ranges, seed
        pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, WARM_UP)
        self._study = optuna.create_study(
            storage=storage, study_name=NAME, direction="maximize", pruner=pruner,
            load_if_exists=True,
        )  # fmt: skip

    def require_subject(self, path: Path, subject: Mapping[str, Any]) -> None:
        """Trials can only be compared if all but the tuned settings stay as they were."""
        spans = {f"the range of {key}": str(r.distribution) for key, r in self._ranges.items()}
        wanted = json.loads(json.dumps({**subject, "ranges": sorted(self._ranges), **spans}))
        if NAME not in self._study.user_attrs:
            self._study.set_user_attr(NAME, {"format": FORMAT, "subject": wanted})
        check_format(path, self._study.user_attrs[NAME]["format"])
        require_same(path, self._study.user_attrs[NAME]["subject"], wanted)

    def trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def open_trials(self, total: int) -> Iterator[optuna.Trial]:
        """Those that were cut short, and then new ones until there are `total`."""
        own = self._storage.get_study_id_from_name(NAME)
        for number in [t.number for t in self.trials() if t.state == TrialState.RUNNING]:
            found = self._storage.get_trial_id_from_study_id_trial_number(own, number)
            trial = optuna.Trial(self._study, found)
            if trial.params.keys() == self._ranges.keys():
                yield trial
            else:  # a kill came while it was being drawn
                self._study.tell(trial, state=TrialState.FAIL)
        while (number := len(self.trials())) < total:
            # With one seed for the sampler, a resumed study would draw its first trials again.
            seed = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
            self._study.sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=RANDOM_TRIALS
            )
            yield self._study.ask({key: each.distribution for key, each in self._ranges.items()})

    def settings(self, trial: optuna.Trial | FrozenTrial) -> dict[str, Any]:
        return {key: self._ranges[key].value(drawn) for key, drawn in trial.params.items()}

    def is_poor(self, trial: optuna.Trial, percent: int, value: float) -> bool:
        """Whether its best evaluation so far is under the finished trials' median at this point."""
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

    def described(self) -> list[dict[str, Any]]:
        words = {"COMPLETE": "finished", "PRUNED": "pruned", "FAIL": "failed"}
        return [
            {
                "trial": trial.number,
                "status": words.get(trial.state.name, "unfinished"),
                "score": trial.value if trial.state == TrialState.COMPLETE else None,
                "settings": self.settings(trial),
                "error": trial.user_attrs.get("error"),
            }
            for trial in self.trials()
        ]


@contextmanager
def opened(
    folder: Path, ranges: Mapping[str, Range], seed: int, subject: Mapping[str, Any]
) -> Iterator[Study]:
    path, verbosity = inside(folder, STUDY), optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        # A path may hold signs that mean something in a URL.
        connect = {"creator": lambda: sqlite3.connect(path)}
        storage = optuna.storages.RDBStorage(f"sqlite:///{STUDY}", engine_kwargs=connect)
        try:
            study = Study(storage, ranges, seed)
            study.require_subject(path, subject)
            yield study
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
