"""Opens a model.zip that SB3 saved. That runs the pickles inside, so the user must trust it."""

import logging
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

import zoo
from zoo_sb3.frames import Frames
from zoo_sb3.imported import ImportedPolicy, policy_class_for
from zoo_sb3.network import load_network
from zoo_sb3.normalizer import load_normalizer
from zoo_sb3.normalizer_search import find_normalizer, require_raw_observations, was_normalized
from zoo_sb3.preprocessing import Preprocessing, frame_count, preprocessing_for
from zoo_sb3.saved_model import SavedModel

log = logging.getLogger("zoo")

NO_STATISTICS = Path("none")


def import_model(
    path: Path, env: gymnasium.Env[Any, Any] | None, trust_pickle: bool, statistics: Path | None
) -> zoo.Policy:
    """Return the policy in a model.zip. `statistics` is the value of --vec-normalize."""
    model = SavedModel.read(path)
    if not trust_pickle:
        raise zoo.ZooError(
            f"{path} is a Stable-Baselines3 model. Those hold pickles, and opening a pickle runs "
            "any code that its author put there. If you trust the file, add --trust-pickle."
        )
    network = load_network(model)
    space, policy_class = network.observation_space, policy_class_for(network)
    unchanged = preprocessing_for(space, None, space)
    assert unchanged is not None
    if env is None:
        preprocessing = _with_statistics(unchanged, model, statistics, None)
        return policy_class(space, network.action_space, network, preprocessing)

    # SB3's AtariWrapper presses FIRE for each life, so its policies never learn to.
    env_settings = {"auto_fire": True} if env.metadata.get("auto_fire") is False else {}
    stacked = Frames.stacked_by(env)
    actions = _action_space(network.action_space, env.action_space)
    matching = preprocessing_for(env.observation_space, stacked, space)
    if matching and actions is not None:
        preprocessing = _with_statistics(matching, model, statistics, env)
        policy = policy_class(env.observation_space, actions, network, preprocessing)
        vars(policy)["env_settings"] = env_settings
        return policy

    # This policy never plays: zoo opens the file again with its `env_settings`, or reports how
    # the spaces differ.
    placeholder = ImportedPolicy(
        env.observation_space if matching else space, network.action_space, network, unchanged
    )
    frame = stacked.space if stacked else env.observation_space
    if actions is not None and (count := frame_count(frame, space)):
        log.warning("%s was trained with env.frame_stack=%d.", path, count)
        vars(placeholder)["env_settings"] = env_settings | {"frame_stack": count}
    return placeholder


def _action_space(saved: Space[Any], env_space: Space[Any]) -> Space[Any] | None:
    """Return the policy's action space, or None if the env's differs in more than precision."""
    if str(saved) == str(env_space):
        return saved
    if isinstance(saved, spaces.Box) and isinstance(env_space, spaces.Box):
        is_alike = (
            saved.shape == env_space.shape and saved.low.dtype.kind == env_space.low.dtype.kind
        )
        if is_alike and np.allclose([saved.low, saved.high], [env_space.low, env_space.high]):
            return env_space
    return None


def _with_statistics(
    preprocessing: Preprocessing,
    model: SavedModel,
    statistics: Path | None,
    env: gymnasium.Env[Any, Any] | None,
) -> Preprocessing:
    """Add the VecNormalize statistics that the user named, or else those that zoo finds."""
    has_env = env is not None
    if statistics == NO_STATISTICS and not statistics.is_file():
        return preprocessing
    if statistics:
        normalizer = load_normalizer(statistics)
    else:
        frames = preprocessing.frames
        # VecFrameStack gives a stack bounds in another order than its values.
        raw_space = frames.space if has_env and frames.count == 1 else None
        is_normalized = preprocessing.has_normalized_images() or was_normalized(model, raw_space)
        if is_normalized is False:
            return preprocessing
        found = find_normalizer(
            model,
            is_needed=bool(is_normalized),
            fits=lambda each: not has_env or preprocessing.with_normalizer(each) is not None,
        )
        if found is None:
            if env is not None:
                require_raw_observations(model, env, preprocessing)
            return preprocessing
        statistics, normalizer = found
    if normalized := preprocessing.with_normalizer(normalizer):
        return normalized
    fix = "" if has_env else " If they are for single frames, name the env as well."
    raise zoo.ZooError(
        f"The statistics in {statistics} do not fit the model's observations. Give the file "
        f"that was saved with it.{fix}"
    )
