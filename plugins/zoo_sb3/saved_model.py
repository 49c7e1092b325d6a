"""Reads what a model.zip records about its model and its training."""

import base64
import json
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import zoo
from zoo_sb3.pickles import read_records
from zoo_sb3.spaces import by_key

Arrays = dict[str, NDArray[Any]]  # a batch of observations, by key


@dataclass(frozen=True)
class SavedModel:
    """The attributes in a model.zip. No method runs the zip's pickles."""

    path: Path
    attributes: dict[str, Any]  # the algorithm's, with the pickled ones still as text

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with zipfile.ZipFile(path) as archive:
                if {"data", "policy.pth"} <= set(archive.namelist()):
                    return cls(path, dict(json.loads(archive.read("data"))))
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise zoo.ZooError(f"{path} cannot be read ({error}). Get a fresh copy.") from error
        raise zoo.ZooError(
            f"{path} is a zip file, and not one that Stable-Baselines3 saved. Unpack it, and give "
            "the run folder or the model inside."
        )

    def pickled(self, name: str) -> bytes | None:
        """Return the pickle of an attribute, or None if it is plain JSON or absent."""
        value = self.attributes.get(name)
        if isinstance(value, dict) and ":serialized:" in value:
            return base64.b64decode(value[":serialized:"])
        return None

    @property
    def is_off_policy(self) -> bool:
        return "learning_starts" in self.attributes

    @property
    def is_ars(self) -> bool:
        return "n_delta" in self.attributes

    @property
    def has_finished(self) -> bool:
        """False if the model was saved during `learn`, as by a callback."""
        return bool(self.attributes.get("_current_progress_remaining", 1) <= 0)

    @cached_property
    def last_observations(self) -> Arrays | None:
        """The last batch that the policy was given. Loading a model with an env clears it."""
        return self._observations("_last_obs")

    @cached_property
    def original_observations(self) -> Arrays | None:
        """A batch from before any VecNormalize.

        Under a VecNormalize, off-policy algorithms keep the last batch and the others the first.
        Without one, off-policy algorithms keep the last but one and the others none.
        """
        return self._observations("_last_original_obs")

    def _observations(self, name: str) -> Arrays | None:
        try:
            content = self.pickled(name)
            arrays = by_key(read_records(content)) if content else {}
        except Exception:  # a damaged pickle can raise anything, and acting does not need this one
            return None
        is_batch = arrays and all(isinstance(array, np.ndarray) for array in arrays.values())
        return arrays if is_batch else None
