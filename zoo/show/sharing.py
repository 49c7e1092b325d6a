"""Writes a folder for the Hugging Face Hub: weights, settings, a model card and a video."""

import logging
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.envs.config import FACTORY, EnvConfig, EnvLike
from zoo.errors import ZooError
from zoo.plugins.imports import package, wrapper_names
from zoo.policies.evaluation import evaluate
from zoo.policies.loading import load
from zoo.policies.locating import WeightsLike, locate, policy_name, shipped_by_name
from zoo.policies.weights import Weights, save
from zoo.protocols.policy import Policy
from zoo.show.model_card import Training, model_card
from zoo.show.playback import play
from zoo.storage.files import replacing, user_path
from zoo.storage.run_folder import BEST, CONFIG, is_run
from zoo.training.config import read_config, write_config

CARD, VIDEO = "README.md", "replay.mp4"  # the names that the Hub shows
VIDEO_STEPS = 3000
ABOUT = "format", "agent", "env", "preset", "weights", "weights_sha256", "data", "data_sha256"

log = logging.getLogger("zoo")


def write_folder(
    weights: WeightsLike, env: EnvLike | None, episodes: int | str, folder: Path
) -> dict[str, Any]:
    """Fill `folder`, and return its `files` and the `score` on its card."""
    if is_run(folder) or any((folder / name).exists() for name in (BEST, CONFIG, CARD, VIDEO)):
        raise ZooError(f"{folder} already has weights, a card or a video. Choose another --out.")
    if folder.is_file():
        raise ZooError(f"{folder} is a file. Choose another --out.")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if isinstance(weights, Policy):
            policy, source = weights, save(weights, scratch / BEST)
        else:
            source = locate(weights, EnvConfig.of(env) if env else None)
            policy = load(source, env)
        stored = Weights.read(source)
        stored.env_settings = _without_folders(stored.env_settings)
        stored.write(scratch / BEST)
        shipped = shipped_by_name().get(policy_name(weights if isinstance(weights, str) else None))
        training = shipped.command if shipped else _copy_settings(source.parent, stored, scratch)

        score = evaluate(env, policy, episodes=episodes)
        try:  # the video shows what it is given as the player's name, so that must be no path
            play(env, policy, record=scratch / VIDEO, seed=0, max_steps=VIDEO_STEPS)
        except ZooError as error:
            log.warning("There is no video. %s", error)
        names = [stored.env, stored.policy, *wrapper_names(stored.env_settings)]
        if modules := sorted({package(name) for name in names if ":" in name}):
            log.warning("Others will need this code to play the policy: %s.", ", ".join(modules))
        card = model_card(stored, score, training, modules, (scratch / VIDEO).exists())
        (scratch / CARD).write_text(card, encoding="utf-8")

        files = sorted(file.name for file in scratch.iterdir())
        for name in files:
            with replacing(folder / name) as partial:
                shutil.copyfile(scratch / name, partial)
    return {"files": files, "score": score}


def _copy_settings(run: Path, stored: Weights, folder: Path) -> Training | None:
    """If `run` has the settings behind these weights, copy those to `folder`.

    The command that a run records is no use to others, as it names the user's own files.
    """
    if stored.env == FACTORY or not (run / CONFIG).is_file():
        return None
    about, settings = read_config(run / CONFIG)
    identity = about.get("agent"), about.get("env"), settings["run"].get("seed")
    if identity != (stored.agent, stored.env, stored.seed):
        return None
    about = {key: about[key] for key in ABOUT if key in about}
    tables = _without_folders({"about": about, **settings})
    write_config(tables, folder / CONFIG)
    about = tables["about"]
    return Training(CONFIG, str(about.get("weights", "")), list(map(str, about.get("data", ()))))


def _without_folders(value: Any, key: str = "") -> Any:
    """Shorten each path to a file or folder on this machine to its name, in nested settings."""
    if isinstance(value, Mapping):
        return {name: _without_folders(each, name) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_folders(each, key) for each in value]
    if not isinstance(value, str):
        return value
    path, names_files = user_path(value), key in ("weights", "data", "opponent", "teacher")
    if "://" in value or not (path.is_absolute() or names_files):
        return value
    if not (names_files or os.path.lexists(path)):
        return value  # such as the name of a robot's joint
    return f"{path.parent.name}-{BEST}" if path.name == BEST else path.name  # BEST is taken
