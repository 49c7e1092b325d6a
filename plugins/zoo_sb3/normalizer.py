"""Reads the file that `VecNormalize.save` wrote, in any version of SB3."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

import zoo
from zoo_sb3.pickles import read_records
from zoo_sb3.spaces import Array, by_key, from_keys


def read_normalizer(path: Path) -> VecNormalize:
    """Rebuild a plain VecNormalize from its arrays and settings. No code in the file runs."""
    saved = read_records(path.read_bytes())
    if (type(saved).__module__, type(saved).__name__) != (VecNormalize.__module__, "VecNormalize"):
        raise ValueError(f"it holds a {type(saved).__name__}")
    moments = by_key(saved.obs_rms) if saved.norm_obs else {}
    keys = getattr(saved, "norm_obs_keys", None)
    normalizer = VecNormalize.__new__(VecNormalize)
    vars(normalizer).update(
        venv=None,
        norm_obs=saved.norm_obs,
        norm_obs_keys=list(moments) if keys is None else keys,
        obs_rms=from_keys({key: _moments(each) for key, each in moments.items()}),
        ret_rms=_moments(saved.ret_rms),
        clip_obs=saved.clip_obs,
        epsilon=saved.epsilon,
        old_obs=getattr(saved, "old_obs", None),
    )
    return normalizer


def load_normalizer(path: Path) -> VecNormalize:
    """Return the VecNormalize in a file that the user named and trusts, which may be a subclass."""
    try:
        try:
            return read_normalizer(path)
        except Exception:
            normalizer = pickle.loads(path.read_bytes())
    except Exception as error:
        raise zoo.ZooError(
            f"{path} does not load ({error}). Give the file that VecNormalize.save wrote."
        ) from error
    if not isinstance(normalizer, VecNormalize):
        raise zoo.ZooError(f"{path} holds no VecNormalize. Give the file that its `save` wrote.")
    return normalizer


def standardized(values: Array, moments: RunningMeanStd, epsilon: float, clip: float) -> Array:
    """Return what VecNormalize makes of an array or a tensor."""
    mean, std, clip = moments.mean, np.sqrt(moments.var + epsilon), float(clip)
    if isinstance(values, torch.Tensor):
        return ((values - torch.tensor(mean)) / torch.tensor(std)).float().clamp(-clip, clip)
    return np.asarray(((values - mean) / std).clip(-clip, clip), np.float32)


def observation_moments(normalizer: VecNormalize) -> dict[str, RunningMeanStd]:
    """Return the statistics of each part of an observation that it normalises."""
    if not normalizer.norm_obs:
        return {}
    keys = normalizer.norm_obs_keys or [""]
    return {key: each for key, each in by_key(normalizer.obs_rms).items() if key in keys}


def are_equal(normalizers: Sequence[VecNormalize]) -> bool:
    """Return True if all have the same statistics of observations."""
    first, *others = map(observation_moments, normalizers)
    return all(other.keys() == first.keys() for other in others) and all(
        np.array_equal(each.mean, other[key].mean) and np.array_equal(each.var, other[key].var)
        for other in others
        for key, each in first.items()
    )


def _moments(saved: Any) -> RunningMeanStd:
    moments = RunningMeanStd()
    moments.mean, moments.var = np.asarray(saved.mean), np.asarray(saved.var)
    moments.count = float(saved.count)
    return moments
