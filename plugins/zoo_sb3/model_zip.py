"""Opens a model.zip that SB3 saved. That runs the pickles inside, so the user must trust it."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

import zoo
from zoo_sb3.frames import Frames
from zoo_sb3.imported import ImportedPolicy, policy_class_for
from zoo_sb3.network import load_network
from zoo_sb3.normalizer import are_equal, load_normalizer, read_normalizer
from zoo_sb3.normalizer_search import own_statistics, statistics_in
from zoo_sb3.preprocessing import Preprocessing, frame_count, preprocessing_for
from zoo_sb3.saved_model import SavedModel

log = logging.getLogger("zoo")

NO_STATISTICS = Path("none")
FIX = (
    "Give its file with --vec-normalize FILE. If it had none, or normalised only rewards, add "
    "--vec-normalize none."
)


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
        preprocessing = _with_statistics(unchanged, model, statistics, has_env=False)
        return policy_class(space, network.action_space, network, preprocessing)

    # SB3's AtariWrapper presses FIRE for each life, so its policies never learn to.
    env_settings = {"auto_fire": True} if env.metadata.get("auto_fire") is False else {}
    stacked = Frames.stacked_by(env)
    actions = _action_space(network.action_space, env.action_space)
    matching = preprocessing_for(env.observation_space, stacked, space)
    if matching and actions is not None:
        if statistics is None and model.is_from_gymnasium and matching.looks_rescaled():
            raise zoo.ZooError(
                f"{path} was trained on observations with other bounds or another type than this "
                "env's. If a wrapper such as NormalizeObservation changed them, give an env that "
                "has it, with its statistics, as module:factory. Otherwise add --vec-normalize "
                "FILE or none."
            )
        preprocessing = _with_statistics(matching, model, statistics, has_env=True)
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
    preprocessing: Preprocessing, model: SavedModel, statistics: Path | None, has_env: bool
) -> Preprocessing:
    """Add the VecNormalize statistics that the user named, or else the model's own."""
    if statistics == NO_STATISTICS and not statistics.is_file():
        return preprocessing
    if (statistics := statistics or _find_statistics(preprocessing, model)) is None:
        return preprocessing
    if normalized := preprocessing.with_normalizer(load_normalizer(statistics)):
        return normalized
    fix = "" if has_env else " If they are for single frames, name the env as well."
    raise zoo.ZooError(
        f"The statistics in {statistics} do not fit the model's observations. Give the file "
        f"that was saved with it.{fix}"
    )


def _find_statistics(preprocessing: Preprocessing, model: SavedModel) -> Path | None:
    """Return the model's VecNormalize file, or None if the zip shows that it needs none."""
    has_normalized_images = preprocessing.has_normalized_images()
    if model.saw_raw_observations and not has_normalized_images:
        return None
    folder = model.path.parent
    near = statistics_in(folder, *folder.glob("*/"))
    found = own_statistics(model, near + statistics_in(folder.resolve().parent))
    if found and are_equal(list(map(read_normalizer, found))):
        log.warning("Using the VecNormalize statistics in %s.", found[0])
        return found[0]
    if possible := found or [path for path in near if _may_apply(preprocessing, path)]:
        raise zoo.ZooError(
            f"zoo cannot tell whether {model.path} was trained with the VecNormalize statistics in "
            f"{' or '.join(map(str, possible[:5]))}. {FIX}"
        )
    if model.is_untrained and not has_normalized_images:
        return None
    is_known = model.original_observations is not None and not model.is_off_policy
    verb = "was" if is_known or has_normalized_images else "does not show whether it was"
    raise zoo.ZooError(
        f"{model.path} {verb} trained under a VecNormalize, and zoo found no statistics for it in "
        f"its folder, one below or the one above. {FIX}"
    )


def _may_apply(preprocessing: Preprocessing, statistics: Path) -> bool:
    """Return False if the statistics are for observations of another shape."""
    with suppress(Exception):  # damaged, or a subclass
        return preprocessing.with_normalizer(read_normalizer(statistics)) is not None
    return True
