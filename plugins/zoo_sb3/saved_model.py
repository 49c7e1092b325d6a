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
    def is_from_gymnasium(self) -> bool:
        """False for a model of Gym's envs, many of which gained their bounds only later."""
        return b"gymnasium" in (self.pickled("observation_space") or b"")

    @property
    def has_finished(self) -> bool:
        """False if the model was saved during `learn`, as by a callback."""
        return bool(self.attributes.get("_current_progress_remaining", 1) <= 0)

    @property
    def is_untrained(self) -> bool:
        """True if `learn` never gave the model an observation."""
        return self.attributes.get("num_timesteps") == 0 and self.original_observations is None

    def is_of_same_run(self, other: "SavedModel") -> bool:
        started = self.attributes.get("start_time")
        return other == self or bool(started and started == other.attributes.get("start_time"))

    @property
    def saw_raw_observations(self) -> bool:
        """True if the zip proves that no VecNormalize changed the model's observations.

        Two float32 batches of an off-policy algorithm prove nothing: `last_observations` may be the
        step after `original_observations`, or the same step standardised.
        """
        if self.attributes.get("_last_original_obs", "absent") is None:
            return not self.is_untrained
        last, original = self.last_observations, self.original_observations
        if last is None or original is None or last.keys() != original.keys():
            return False
        return all(_is_raw(array, original[key]) for key, array in last.items())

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


def _is_raw(last: NDArray[Any], original: NDArray[Any]) -> bool:
    """Return True if `last` is not a VecNormalize's output.

    That is float32, which a VecFrameStack around it casts to the type of the space.
    """
    if np.array_equal(last, original):
        return True
    if last.dtype.kind == "f":
        return not np.array_equal(last, last.astype(np.float32), equal_nan=True)
    is_image = last.dtype == np.uint8 and last.ndim == 4  # normalised images have a float space
    return is_image or last.size == original.size
