"""Finds the VecNormalize file that belongs to a model.zip.

The zip does not name it, and a folder can hold the files of many runs. Both files keep the last
observations of training, which show whether they belong together.
"""

import logging
import pickle
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.vec_env import VecNormalize

import zoo
from zoo_sb3.normalizer import observation_moments, read_normalizer
from zoo_sb3.random_play import RandomPlay
from zoo_sb3.saved_model import Arrays, SavedModel
from zoo_sb3.spaces import by_key, from_keys, parts

log = logging.getLogger("zoo")

USUAL_NAME = re.compile("vec[_-]?norm", re.IGNORECASE)
CHECKPOINT = re.compile(r"(.*)_vecnormalize_(\d+_steps)")  # as CheckpointCallback names it
FIX = "Give its file with --vec-normalize FILE, or play without it with --vec-normalize none."


def was_normalized(model: SavedModel, space: Space[Any] | None) -> bool | None:
    """Return whether the model may have seen normalised observations, or None if nothing shows it.

    `space` holds the raw observations, if it is known.
    """
    last, original = model.last_observations, model.original_observations
    if original is None:
        return None if last is None else False
    if last is not None and _are_raw(last, original):
        return False
    if not model.is_off_policy:
        return True
    if last is None:
        return None
    if any(last[key].dtype != original[key].dtype for key in last):
        return True
    if space is not None and _within(space, original) and not _within(space, last):
        return True
    return None


def require_raw_observations(
    model: SavedModel, env: gymnasium.Env[Any, Any], preprocess: Callable[[Any], Any]
) -> None:
    """Refuse an off-policy model whose last observations `env` could not have produced."""
    last, original = model.last_observations, model.original_observations
    if last is None or original is None:
        return
    try:
        is_normalized = RandomPlay.record(env, preprocess).rules_out(original, last)
    except Exception:  # an env may reject random actions, which says nothing about the model
        return
    if is_normalized:
        raise zoo.ZooError(
            f"{model.path} seems to have been trained under a VecNormalize: its last observation "
            "looks standardised, and unlike this env's. zoo found no statistics for it in its "
            f"folder, one below or the one above. {FIX}"
        )


def _are_raw(last: Arrays, original: Arrays) -> bool:
    """Return True if `last` was not normalised.

    Normalised observations are floats, unless a frame stack of integers has rounded them.
    """
    return all(
        np.array_equal(array, original[key])
        or array.dtype == np.uint8
        or (array.dtype.kind != "f" and array.size == original[key].size)
        for key, array in last.items()
    )


def _within(space: Space[Any], batch: Arrays) -> bool:
    return all(
        ((part.low <= batch[key]) & (batch[key] <= part.high)).all()
        for key, part in parts(space).items()
        if isinstance(part, spaces.Box) and batch[key].shape[1:] == part.shape
    )


def find_normalizer(
    model: SavedModel, is_needed: bool, fits: Callable[[VecNormalize], bool]
) -> tuple[Path, VecNormalize] | None:
    """Return the model's statistics from its folder, one below or the one above. Never guess.

    `fits` tells whether statistics have the shape of the model's observations.
    """
    folder = model.path.parent
    candidates, doubtful = _read_all([*folder.glob("*"), *folder.glob("*/*")], fits)
    found = [path for path, each in candidates.items() if _belongs(model, path, each)]
    if not found:
        # The folder above often holds other projects' files, so a file there counts only with
        # proof, and is never a reason for doubt.
        above, _ = _read_all(folder.resolve().parent.glob("*"), fits)
        found = [path for path, each in above.items() if _produced_last_observations(model, each)]
        if not found:
            found, unclaimed = _by_run(model, candidates, is_needed)
            doubtful += unclaimed
        if not found:
            found, _ = _by_run(model, above, is_needed=False)
        candidates |= above
    if found and all(_are_equal(candidates[found[0]], candidates[path]) for path in found):
        log.warning("Using the VecNormalize statistics in %s.", found[0])
        return found[0], candidates[found[0]]

    if unsure := found or doubtful:
        raise zoo.ZooError(
            f"zoo cannot tell whether {model.path} was trained with the VecNormalize statistics in "
            f"{' or '.join(map(str, unsure[:5]))}. {FIX}"
        )
    if is_needed:
        raise zoo.ZooError(
            f"{model.path} was trained under a VecNormalize, and zoo found no statistics for it in "
            f"its folder, one below or the one above. {FIX} The latter suits a model that "
            "normalised only rewards."
        )
    return None


def _read_all(
    paths: Iterable[Path], fits: Callable[[VecNormalize], bool]
) -> tuple[dict[Path, VecNormalize], list[Path]]:
    """Return the statistics among `paths` that fit, and the VecNormalize files that do not load."""
    normalizers, unreadable = {}, []
    for path in sorted(filter(_may_hold_statistics, paths)):
        try:
            normalizers[path] = read_normalizer(path)
        except Exception:  # damaged, or a subclass whose code only the user may ask to run
            unreadable.append(path)
    return {path: each for path, each in normalizers.items() if fits(each)}, unreadable


def _may_hold_statistics(path: Path) -> bool:
    """Judge a file by its first bytes, since `VecNormalize.save` takes any name."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(128)  # enough for its class, and replay buffers are huge
    except OSError:
        return False
    if start.startswith(pickle.PROTO) and b"VecNormalize" in start:
        return True
    return path.suffix == ".pkl" and bool(USUAL_NAME.search(path.name))


def _by_run(
    model: SavedModel, candidates: dict[Path, VecNormalize], is_needed: bool
) -> tuple[list[Path], list[Path]]:
    """Return the files of the model's run, and those that may matter and have no known owner.

    A run often keeps one file for its last model, its best model and its checkpoints.
    """
    models_in = cache(_models_in)
    started, steps = model.attributes.get("start_time"), model.attributes.get("num_timesteps")
    same_step, same_run, unclaimed = [], [], []
    for path, normalizer in candidates.items():
        others = (each for folder in {model.path.parent, path.parent} for each in models_in(folder))
        owners = [other for other in others if _belongs(other, path, normalizer)]
        if started and any(owner.attributes.get("start_time") == started for owner in owners):
            same_run.append(path)
        elif owners:
            continue
        elif is_needed and not _can_be_matched(model) and _is_at_step(path, normalizer, steps):
            same_step.append(path)
        elif is_needed or normalizer.norm_obs:
            unclaimed.append(path)
    return same_step or same_run, unclaimed


def _is_at_step(path: Path, normalizer: VecNormalize, steps: int | None) -> bool:
    """Return True if the file was saved after `steps` steps.

    A checkpoint's file never counts, because its name says which model it is for.
    """
    return round(normalizer.ret_rms.count) == steps and not CHECKPOINT.fullmatch(path.stem)


def _models_in(folder: Path) -> list[SavedModel]:
    models = []
    for path in folder.glob("*.zip"):
        with suppress(zoo.ZooError):
            models.append(SavedModel.read(path))
    return models


def _belongs(model: SavedModel, path: Path, normalizer: VecNormalize) -> bool:
    if _produced_last_observations(model, normalizer):
        return True
    if checkpoint := CHECKPOINT.fullmatch(path.stem):
        owner = path.with_name(f"{checkpoint[1]}_{checkpoint[2]}.zip")
    else:
        owner = Path(f"{path.parent}.zip")  # rl-zoo3 has ENV.zip and ENV/vecnormalize.pkl
    return owner == model.path and not _can_be_matched(model)


def _can_be_matched(model: SavedModel) -> bool:
    """Return True if the model's own file is sure to pass `_produced_last_observations`."""
    if model.last_observations is None or model.is_ars:
        return False
    return model.is_off_policy or model.has_finished


def _produced_last_observations(model: SavedModel, normalizer: VecNormalize) -> bool:
    """Return True if this normaliser turns a raw batch into the one that the model saw last."""
    last, original = model.last_observations, model.original_observations
    if last is None or original is None:
        return False
    # Statistics of other observations, or a file from before the first reset, raise these.
    with suppress(LookupError, TypeError, ValueError, AssertionError):
        if _contains(last, by_key(normalizer.normalize_obs(normalizer.old_obs))):
            return True
    if model.is_off_policy:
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


def _are_equal(first: VecNormalize, second: VecNormalize) -> bool:
    first_moments, second_moments = observation_moments(first), observation_moments(second)
    return first_moments.keys() == second_moments.keys() and all(
        np.array_equal(each.mean, second_moments[key].mean)
        and np.array_equal(each.var, second_moments[key].var)
        for key, each in first_moments.items()
    )
