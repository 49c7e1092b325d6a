"""Writes a folder for the Hugging Face Hub: weights, settings, a model card and a video."""

import logging
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

from zoo.envs.config import FACTORY, EnvLike
from zoo.errors import ZooError
from zoo.policies.evaluation import evaluate
from zoo.policies.loading import load
from zoo.policies.locating import WeightsLike, locate, policy_name, shipped_by_name
from zoo.policies.weights import Weights, save
from zoo.protocols.policy import Policy
from zoo.show.model_card import model_card
from zoo.show.playback import play
from zoo.storage.files import replacing
from zoo.storage.run_folder import BEST, CONFIG
from zoo.training.config import read_config, write_config

CARD, VIDEO = "README.md", "replay.mp4"  # the names that the Hub shows
VIDEO_STEPS = 3000

log = logging.getLogger("zoo")


def write_folder(
    weights: WeightsLike, env: EnvLike | None, episodes: int | str, folder: Path
) -> dict[str, Any]:
    """Fill `folder`, and return its `files` and the `score` on its card."""
    for taken in (folder, *(folder / name for name in (BEST, CONFIG, CARD, VIDEO))):
        if taken.is_file():
            raise ZooError(f"{taken} exists. Remove it, or choose another --out.")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if isinstance(weights, Policy):
            stored, command = Weights.read(save(weights, scratch / BEST)), None
            policy = weights
        else:
            stored = Weights.read(source := locate(weights, None))
            shutil.copyfile(source, scratch / BEST)
            shipped = shipped_by_name().get(policy_name(weights))
            command = shipped.command if shipped else _training_command(source, stored, scratch)
            policy = load(source, env)
        score = evaluate(env, policy, episodes=episodes)
        try:  # the video shows what it is given as the player's name, so that must be no path
            play(env, policy, record=scratch / VIDEO, seed=0, max_steps=VIDEO_STEPS)
        except ZooError as error:
            log.warning("There is no video. %s", error)
        card = model_card(stored, score, command, has_video=(scratch / VIDEO).exists())
        (scratch / CARD).write_text(card, encoding="utf-8")
        files = sorted(file.name for file in scratch.iterdir())
        for name in files:
            with replacing(folder / name) as partial:
                shutil.copyfile(scratch / name, partial)
    return {"files": files, "score": score}


def _training_command(source: Path, stored: Weights, folder: Path) -> str | None:
    """If the weights lie beside their run's settings, copy those and return the command for them.

    The recorded command is no use to others, as it names the user's own files and folders.
    """
    if not (source.parent / CONFIG).is_file():
        return None
    about, settings = read_config(source.parent / CONFIG)
    run = about.get("agent"), about.get("env"), settings["run"].get("seed")
    if run != (stored.agent, stored.env, stored.seed) or stored.env == FACTORY:
        return None
    public = {key: about[key] for key in ("format", "agent", "env", "preset") if key in about}
    write_config({"about": public, **settings}, folder / CONFIG)
    words = ["zoo", "train", stored.agent, stored.env, "--config", CONFIG]
    if about.get("weights"):
        words += ["--weights", Path(str(about["weights"])).name]
    for dataset in about.get("data") or ():
        words += ["--data", Path(str(dataset)).name]
    return shlex.join(words)
