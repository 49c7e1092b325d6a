"""Writes a folder for the Hugging Face Hub: weights, settings, a model card and a video."""

import logging
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from zoo.envs.config import FACTORY, EnvConfig, EnvLike
from zoo.errors import ZooError
from zoo.exporting.model_card import Training, model_card
from zoo.plugins.imports import code_names, package
from zoo.policies.evaluation import evaluate
from zoo.policies.heads import Head
from zoo.policies.loading import load
from zoo.policies.locating import WeightsLike, locate, policy_name, shipped_by_name
from zoo.policies.weights import Weights, save
from zoo.protocols.policy import Policy
from zoo.settings.sections import env_section
from zoo.settings.withheld import WITHHELD, withheld_in
from zoo.show.playback import play
from zoo.show.publishing import SOURCES, Tables, publishable, require_known, texts_in
from zoo.storage.files import replacing
from zoo.storage.run_folder import BEST, CONFIG, is_run
from zoo.training.config import read_config, write_config

CARD, VIDEO = "README.md", "replay.mp4"  # the names that the Hub shows
VIDEO_STEPS = 3000

log = logging.getLogger("zoo")


def write_folder(
    weights: WeightsLike,
    env: EnvLike | None,
    episodes: int | str,
    folder: Path,
    settings: Mapping[str, Any] | None,
    publish: Collection[str],
    withhold: Collection[str],
) -> dict[str, Any]:
    """Fill `folder`, and return its `files`, its `score`, and what was `published` and `withheld`.

    `settings` supply what an earlier export withheld, for the score and the video alone.
    """
    if is_run(folder) or any((folder / name).exists() for name in (BEST, CONFIG, CARD, VIDEO)):
        raise ZooError(f"{folder} already has weights, a card or a video. Choose another --out.")
    if folder.is_file():
        raise ZooError(f"{folder} is a file. Choose another --out.")
    requested = EnvConfig.of(env) if env else None
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if isinstance(weights, Policy):
            source = save(weights, scratch / BEST)
        else:
            source = locate(weights, requested)
        stored = Weights.read(source)
        policy = weights if isinstance(weights, Policy) else load(source)
        _require_only_withheld(settings, stored)

        is_same_env = requested and requested.is_same_env(stored.env)
        trained_on = requested if is_same_env else policy._env_config
        in_weights, config = _tables_in(stored), _tables_of_run(source.parent, stored)
        _check_names(publish, withhold, in_weights, config or in_weights)
        of_policy = dict.fromkeys(in_weights["agent"], WITHHELD)  # the file holds its defaults too
        in_weights = publishable(in_weights, trained_on, publish, withhold)
        if needed := withheld_in(of_policy | in_weights["agent"], "agent"):
            raise ZooError(
                f"The policy cannot be rebuilt without the text in {', '.join(needed)}. If others "
                f"may see it, add {' '.join(f'--publish {name}' for name in needed)}."
            )
        stored.env_settings = in_weights["env"]
        stored.write(scratch / BEST)
        shipped = shipped_by_name().get(policy_name(weights if isinstance(weights, str) else None))
        training: Training | str | None = shipped.command if shipped else None
        if config:
            config = publishable(config, trained_on, publish, withhold)
            write_config(config, scratch / CONFIG)
            training = Training(CONFIG, config)

        score = evaluate(env, policy, episodes=episodes, settings=settings)
        against = {"about": {"env": score["env"]}, "env": {"opponent": score["opponent"]}}
        is_secret = withheld_in(publishable(against, requested or trained_on, publish), "")
        try:
            if is_secret:
                raise ZooError("It would show env.opponent, which --publish allows.")
            record = scratch / VIDEO  # it shows the player's name, so that must be no path
            play(env, policy, record=record, seed=0, max_steps=VIDEO_STEPS, settings=settings)
        except ZooError as error:
            log.warning("There is no video. %s", error)
        names = [stored.env, stored.policy, *code_names(stored.env_settings, stored.config)]
        if modules := sorted({package(name) for name in names if ":" in name}):
            log.warning("Others will need this code to play the policy: %s.", ", ".join(modules))
        shown = score | {"opponent": WITHHELD} if is_secret else score
        card = model_card(stored, shown, training, modules, (scratch / VIDEO).exists())
        (scratch / CARD).write_text(card, encoding="utf-8")

        files = sorted(file.name for file in scratch.iterdir())
        for name in files:
            with replacing(folder / name) as partial:
                shutil.copyfile(scratch / name, partial)
    return {"files": files, "score": score, **_listing(in_weights, config or in_weights)}


def _require_only_withheld(settings: Mapping[str, Any] | None, stored: Weights) -> None:
    withheld = withheld_in(stored.env_settings, "env")
    for key in env_section(settings):
        if f"env.{key}" not in withheld:
            raise ZooError(f"A folder is scored on the settings of its weights. Drop env.{key}.")


def _check_names(publish: Collection[str], withhold: Collection[str], *tables: Tables) -> None:
    require_known(publish, "--publish", *tables)
    require_known(withhold, "--withhold", *tables)
    if others := [name for name in withhold if not name.startswith("env.")]:
        raise ZooError(f"--withhold takes settings of the env, such as env.pin, not {others[0]}.")


def _tables_in(stored: Weights) -> Tables:
    """Return the settings in a weights file. Its policy's are among those of the agent."""
    config = stored.config["config"] if stored.policy == Head.kind else stored.config
    agent = {key: value for key, value in config.items() if key != "symmetry"}  # the env's Mirror
    about = {"agent": stored.agent, "env": stored.env}
    return {"about": about, "agent": agent, "env": stored.env_settings}


def _tables_of_run(run: Path, stored: Weights) -> Tables | None:
    """Return the config.toml in `run`, if it has the settings behind these weights."""
    if stored.env == FACTORY or not (run / CONFIG).is_file():
        return None
    about, settings = read_config(run / CONFIG)
    identity = about.get("agent"), about.get("env"), settings["run"].get("seed")
    is_theirs = identity == (stored.agent, stored.env, stored.seed)
    return {"about": about, **settings} if is_theirs else None


def _listing(*tables: Tables) -> dict[str, Any]:
    """Return the names of all that was withheld, and the published values that a user should see.

    Those are the env's settings, any other text, and the sources of the weights and the data.
    """
    values: dict[str, Any] = {}
    for each in tables:
        values |= {f"env.{key}": value for key, value in each["env"].items()}
        values |= {f"agent.{key}": v for key, v in each["agent"].items() if any(texts_in(v))}
        values |= {key: each["about"][key] for key in SOURCES if key in each["about"]}
    withheld = [name for key, value in values.items() for name in withheld_in(value, key)]
    published = {key: value for key, value in values.items() if value not in (WITHHELD, [WITHHELD])}
    return {"published": published, "withheld": withheld}
