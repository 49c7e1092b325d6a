"""Reads and writes candidates.json: a folder's finished fits, their episodes and its candidates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from pydantic import BaseModel, Field

import zoo
from zoo.commands import read_toml, replacing
from zoo_offline.fitted_episodes import TrainingData
from zoo_offline.names import slug

NAME, FORMAT = "candidates.json", 2


class Fit(BaseModel):
    """One algorithm on one dataset. Paths derive from the names, so they stay in the folder."""

    behavior: str
    id: int = Field(ge=0)
    algorithm: str

    def __str__(self) -> str:
        return f"{self.algorithm} on {self.behavior}, id {self.id},"

    @property
    def run(self) -> Path:
        return Path(slug(self.behavior), str(self.id), "fits", slug(self.algorithm))

    def config(self, folder: Path) -> dict[str, Any]:
        """Return the tables of its run's config.toml, or {} if `folder` lacks that run."""
        file = folder / self.run / "config.toml"
        return read_toml(file) if file.is_file() else {}

    def holdout(self, folder: Path) -> float | None:
        """Return the fraction that its run holds out, or None if `folder` lacks that run."""
        if not (config := self.config(folder)):
            return None
        fraction = config.get("run", {}).get("holdout")
        return float(fraction) if isinstance(fraction, int | float) else 0.0

    def described(self) -> dict[str, Any]:
        return {"behavior": self.behavior, "dataset_id": self.id, "algorithm": self.algorithm}


class Candidate(Fit):
    head: str

    @property
    def name(self) -> str:
        return f"{self.algorithm}_{self.head}"

    @property
    def file(self) -> Path:
        return self.run.parents[1] / f"{slug(self.name)}.safetensors"

    def described(self) -> dict[str, Any]:
        return {"name": self.name, **super().described(), "head": self.head}


class Manifest(BaseModel):
    format: int = FORMAT
    fits: list[Fit] = []
    candidates: list[Candidate] = []
    training_data: list[TrainingData] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / NAME).is_file():
            raise zoo.ZooError(f"{folder} has no {NAME}. Give the --out of `zoo candidates`.")
        try:
            text = (folder / NAME).read_text(encoding="utf-8-sig")
            if _Version.model_validate_json(text).format > FORMAT:
                raise zoo.ZooError(f"{folder} is from a newer zoo. Upgrade zoo to open it.")
            return cls.model_validate_json(text)
        except (OSError, ValueError) as error:
            raise zoo.ZooError(
                f"{folder / NAME} is damaged. Delete it, and run `zoo candidates` again."
            ) from error

    @classmethod
    def read_or_new(cls, folder: Path) -> Self:
        if file := next((path for path in [folder, *folder.parents] if path.is_file()), None):
            raise zoo.ZooError(f"{file} is not a folder. Change --out.")
        return cls.read(folder) if (folder / NAME).exists() else cls()

    @classmethod
    def add(
        cls,
        folder: Path,
        fits: Sequence[tuple[Fit, TrainingData]] = (),
        candidates: Sequence[Candidate] = (),
    ) -> None:
        """Add entries under a file lock, since several processes may fill one folder."""
        try:
            lock = FileLock(folder / ".lock").acquire()
        except OSError as error:
            raise zoo.ZooError(f"Cannot write in {folder}: {error}. Change --out.") from error
        with lock, replacing(folder / NAME) as partial:
            manifest = cls.read_or_new(folder)
            manifest.format = FORMAT
            for fit, data in fits:
                manifest._add_fit(fit, data)
            manifest.candidates += [each for each in candidates if each not in manifest.candidates]
            partial.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")

    def _add_fit(self, fit: Fit, data: TrainingData) -> None:
        """Fits on the same episodes share one entry of `training_data`."""
        if fit not in self.fits:
            self.fits.append(fit)
        run, entry = fit.run.as_posix(), data.model_copy(update={"fits": []})
        for each in self.training_data:
            each.fits = [other for other in each.fits if other != run]
            is_same_data = (each.digest, each.origin) == (data.digest, data.origin)
            if is_same_data and each.held_out == data.held_out:
                entry, each.fits = each.model_copy(), []
        entry.fits = [*entry.fits, run]
        self.training_data = [each for each in [*self.training_data, entry] if each.fits]


class _Version(BaseModel):
    format: int
