"""Finds the VecNormalize file that belongs to a model.zip.

The zip does not name it, and a folder can hold the files of many runs. Both files keep the last
observations of training, which show whether they belong together.
"""

import pickle
import re
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

import zoo
from zoo_sb3.normalizer import observation_moments, read_normalizer
from zoo_sb3.saved_model import Arrays, SavedModel
from zoo_sb3.spaces import by_key, from_keys

CHECKPOINT = re.compile(r"(.*)_vecnormalize_(\d+_steps)")  # as CheckpointCallback names it


def statistics_in(*folders: Path) -> list[Path]:
    """Return the VecNormalize files in these folders, whatever their names."""
    return sorted(path for folder in folders for path in folder.glob("*") if _has_statistics(path))


def _has_statistics(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(256)  # enough for its class, and replay buffers are huge
            is_named_so = path.suffix == ".pkl" and re.search("(?i)vec[_-]?norm", path.name)
            return start.startswith(pickle.PROTO) and (
                b"VecNormalize" in start or bool(is_named_so)
            )
    return False


def own_statistics(model: SavedModel, files: Iterable[Path]) -> list[Path]:
    """Return the files that were saved with the model, or else those of its run."""
    normalizers = {}
    for path in files:
        with suppress(Exception):  # damaged, or a subclass whose code only the user may ask to run
            normalizers[path] = read_normalizer(path)
    if found := [path for path, each in normalizers.items() if _saved_with(model, path, each)]:
        return found

    # A run often keeps one file for its last model, its best model and its checkpoints.
    models = _models_in({model.path.parent, *(path.parent for path in normalizers)})
    same_step, same_run = [], []
    for path, normalizer in normalizers.items():
        if owners := [each for each in models if _saved_with(each, path, normalizer)]:
            if any(map(model.is_of_same_run, owners)):
                same_run.append(path)
        elif path.is_relative_to(model.path.parent):  # the folder above has other projects' files
            rivals = [each for each in models if _is_at_step(each, path, normalizer)]
            if model in rivals and all(map(model.is_of_same_run, rivals)):
                same_step.append(path)
    return same_step or same_run


def _models_in(folders: Iterable[Path]) -> list[SavedModel]:
    models = []
    for path in (path for folder in folders for path in folder.glob("*.zip")):
        with suppress(zoo.ZooError):
            models.append(SavedModel.read(path))
    return models


def _saved_with(model: SavedModel, path: Path, normalizer: VecNormalize) -> bool:
    """Judge by the observations, or if the zip lacks them by the names that SB3's tools give."""
    if checkpoint := CHECKPOINT.fullmatch(path.stem):
        owner = path.with_name(f"{checkpoint[1]}_{checkpoint[2]}.zip")
    else:
        owner = Path(f"{path.parent}.zip")  # rl-zoo3 has ENV.zip and ENV/vecnormalize.pkl
    is_named_for_it = owner == model.path and _lacks_observations(model)
    return is_named_for_it or _share_observations(model, normalizer)


def _is_at_step(model: SavedModel, path: Path, normalizer: VecNormalize) -> bool:
    """Return True if the file was saved after as many steps as a model that lacks observations."""
    is_at_step = round(normalizer.ret_rms.count) == model.attributes.get("num_timesteps")
    return is_at_step and _lacks_observations(model) and not CHECKPOINT.fullmatch(path.stem)


def _lacks_observations(model: SavedModel) -> bool:
    """Return True if the model surely had a VecNormalize, and shares no observations with it."""
    if model.is_off_policy or model.original_observations is None:
        return False
    return model.last_observations is None or model.is_ars or not model.has_finished


def _share_observations(model: SavedModel, normalizer: VecNormalize) -> bool:
    """Return True if this normaliser saw the model's last observations, or produced them."""
    last, original = model.last_observations, model.original_observations
    if original is None:
        return False
    # Statistics of other observations, or a file from before the first reset, raise these.
    with suppress(LookupError, TypeError, ValueError, AssertionError):
        if last is None:
            return model.is_off_policy and _contains(original, by_key(normalizer.old_obs))
        if _contains(last, by_key(normalizer.normalize_obs(normalizer.old_obs))):
            return True
    if last is not None and model.is_off_policy:
        with suppress(LookupError, TypeError, ValueError, AssertionError):
            if _maps(normalizer, original, last):
                return True
            # A callback saves after the normaliser has seen a batch that the model has not.
            return _maps(_before_last_batch(normalizer), original, last)
    return False


def _contains(last: Arrays, batch: Arrays) -> bool:
    """Return True if `last` has the values of `batch`, which may be stacked or transposed there."""
    for key, array in last.items():
        values = batch[key].astype(array.dtype).astype(np.float32)
        if array.shape == values.shape:
            if not np.array_equal(values, array.astype(np.float32)):
                return False
        elif not (values.size and np.isin(values, array.astype(np.float32)).all()):
            return False
    return True


def _maps(normalizer: VecNormalize, raw: Arrays, normalized: Arrays) -> bool:
    result = by_key(normalizer.normalize_obs(from_keys(raw)))
    return all(np.allclose(result[key], normalized[key], 1e-4, 1e-4) for key in normalized)


def _before_last_batch(normalizer: VecNormalize) -> VecNormalize:
    """Return a copy of `normalizer` with the statistics from before its last update."""
    earlier = VecNormalize.__new__(VecNormalize)
    vars(earlier).update(deepcopy(vars(normalizer)))
    for key, moments in observation_moments(earlier).items():
        batch = by_key(normalizer.old_obs)[key]
        # Merging moments with a negative count takes them out again.
        moments.update_from_moments(batch.mean(axis=0), batch.var(axis=0), -len(batch))
        moments.var = moments.var.clip(min=0)
    return earlier
