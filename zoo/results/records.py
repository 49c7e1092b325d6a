"""Finds run folders, and reads their settings and logs."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from zoo.envs.config import FACTORY
from zoo.errors import ZooError
from zoo.policies.ratings import RATING
from zoo.settings.sections import Sections, sections
from zoo.storage.files import StrPath, user_path
from zoo.storage.metrics_log import read_metrics
from zoo.storage.run_folder import CONFIG, METRICS, STUDY, TRIALS, is_run
from zoo.training import eval_env
from zoo.training.config import read_config

Points = NDArray[np.float64]  # a row for each point: steps, seconds and the value
STEPS, SECONDS, VALUE = range(3)


@dataclass
class Record:
    folder: Path
    about: dict[str, Any]
    settings: Sections
    series: dict[str, dict[str, Points]]  # by the kind of row, and then by metric
    factory: Callable[..., Any] | None = None  # of its env, if the user has passed that again
    eval_factory: Callable[..., Any] | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        found: dict[str, dict[str, list[Any]]] = {}
        try:
            for row in read_metrics(folder):
                by_name = found.setdefault(row["kind"], {})
                # An agent may log no metrics, but its rows still show its progress.
                for name, value in (row["metrics"] or {"": 0}).items():
                    by_name.setdefault(name, []).append(
                        (row["steps"], row.get("seconds", 0), value)
                    )
                if revised := row.get("ratings"):  # of all evaluations so far, on one scale
                    pairs = zip(by_name.get(RATING, ()), revised, strict=False)
                    by_name[RATING] = [(*point[:VALUE], rating) for point, rating in pairs]
            series = {k: {n: np.array(p, float) for n, p in v.items()} for k, v in found.items()}
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ZooError(f"{folder / METRICS} is damaged ({error}). Get a fresh copy.") from error
        config = read_config(folder / CONFIG) if (folder / CONFIG).exists() else ({}, sections({}))
        return cls(folder, *config, series)

    @property
    def agent(self) -> str:
        return str(self.about.get("agent", self.folder.resolve().name))

    @property
    def env(self) -> str:
        return str(self.about.get("env", ""))

    @property
    def checksums(self) -> dict[str, str]:
        """Those of `zoo.protocols.provenance`, which runs before format 3 lack."""
        recorded = self.about.get("checksums")
        return {key: str(recorded[key]) for key in recorded} if isinstance(recorded, dict) else {}

    @property
    def eval_env(self) -> dict[str, Any] | None:
        """The name and the settings of its evaluation env, if it has one of its own."""
        own = eval_env.summary(self.settings["run"])
        return own | {"name": factory_name(self.eval_factory)} if own and self.eval_factory else own

    @property
    def has_factorys_name(self) -> bool:
        return self.factory is not None and self.env == factory_name(self.factory)

    @property
    def seed(self) -> Any:
        return self.settings["run"].get("seed")

    @cached_property
    def duration(self) -> tuple[int, float]:
        """Return the steps and seconds of the log's last row."""
        ends = [points[-1, :VALUE] for kind in self.series.values() for points in kind.values()]
        steps, seconds = np.max([np.zeros(2), *ends], axis=0)
        return int(steps), float(seconds)

    @property
    def is_finished(self) -> bool:
        """True if the run has used its budget, or has reached run.stop_at."""
        run, returns = self.settings["run"], self.points("evaluation", "return")[:, VALUE]
        has_reached_goal = run.get("stop_at") is not None and any(returns >= run["stop_at"])
        return has_reached_goal or bool(self.duration[0] >= run.get("steps", 0))

    def points(self, kind: str, metric: str) -> Points:
        return self.series.get(kind, {}).get(metric, np.empty((0, 3)))

    def while_learning(self, metric: str) -> float | None:
        """Return the learning curve's mean, weighting each point by the steps it covers."""
        points = self.points("episodes", metric)
        if not len(points):
            return None
        return float(np.average(points[:, VALUE], weights=np.diff(points[:, STEPS], prepend=0)))

    def metrics(self) -> list[str]:
        names = (name for kind in ("episodes", "evaluation") for name in self.series.get(kind, ()))
        return list(dict.fromkeys(filter(None, names)))


def factory_name(factory: Callable[..., Any]) -> str:
    """Return the name of a factory's function, if it has one."""
    name = getattr(getattr(factory, "func", factory), "__name__", "")
    return f"{name}()" if name.isidentifier() else FACTORY


def find(roots: Iterable[StrPath]) -> list[Path]:
    """Return every run in or under these folders, without duplicates."""
    found: dict[Path, Path] = {}
    for root in map(user_path, roots):
        if not (runs := list(_runs_under(root))):
            cause = "holds no run" if root.exists() else "does not exist"
            raise ZooError(f"{root} {cause}. Give run folders, or the --out of `zoo sweep`.")
        found |= {run.resolve(): run for run in runs}
    if not found:
        raise ZooError("Give at least one folder of runs.")
    return list(found.values())


def _runs_under(root: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root):
        if STUDY in files and TRIALS in subfolders:
            subfolders.remove(TRIALS)  # selection biases the best trials' scores
        if is_run(Path(folder)):
            subfolders.clear()
            yield Path(folder)
        subfolders.sort(
            key=lambda name: (len(name), name) if name.startswith("seed-") else (0, name)
        )
