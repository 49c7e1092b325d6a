"""Writes the model card of shared weights. Names come from users' files, and stay text in it."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zoo.envs.config import FACTORY
from zoo.plugins.imports import code_names, needed_imports, package
from zoo.plugins.registry import DISTRIBUTION
from zoo.policies.weights import Weights
from zoo.settings.parsing import several, typed
from zoo.settings.sections import SECTIONS
from zoo.settings.withheld import WITHHELD, withheld_in
from zoo.storage.files import slug
from zoo.storage.run_folder import BEST
from zoo.terminal import counted, number, printable

TASK = "reinforcement-learning"
ADDRESS = "hf://OWNER/REPO"
NOTEBOOK = "__main__"  # the module of its cells


@dataclass(frozen=True)
class Training:
    """The name and the tables of a run's published settings."""

    file: str
    tables: Mapping[str, Mapping[str, Any]]


def model_card(
    weights: Weights,
    score: Mapping[str, Any],
    training: Training | str | None,
    modules: Sequence[str],
    has_video: bool,
) -> str:
    """Return Markdown, with the Hub's metadata at its top.

    `score` is from `zoo.evaluate`, `training` may be a whole command, and `modules` are the user's
    own that the policy needs.
    """
    env = score["env"]
    versions = ", ".join(_code(f"{name} {each}") for name, each in weights.versions.items())
    mode = "deterministic" if score["deterministic"] else "sampled"
    against = f" against {_code(score['opponent'])}" if score["opponent"] else ""
    rows = [
        f"| {_cell(name)} | {number(each['mean'])} | {number(each['std'])} |"
        for name, each in score["metrics"].items()
        if each["count"]
    ]
    blocks = [
        _front_matter(weights.agent, env, score["metrics"]["return"]),
        f"# {_code(weights.agent)} on {_code(env)}",
        f"This policy was trained with zoo on {_code(weights.env)} for "
        f"{counted(weights.steps, 'step')}, with the seed {weights.seed}. "
        f"Its versions were {versions}.",
        "`replay.mp4` shows it playing." if has_video else "",
        "## Score",
        f"These figures are over {counted(score['episodes'], 'episode')}{against}, with {mode} "
        "actions.",
        "\n".join(["| Metric | Mean | Standard deviation |", "|---|---|---|", *rows]),
        "## Using it",
        f"Install zoo with its extra `hub`, and put this repository's name for `OWNER/REPO`. "
        f"`{BEST}` holds arrays and settings, and no code.",
        _usage(weights, env, score["episodes"], has_video),
        _needed_code(modules),
        *_settings(weights.env_settings),
        "## Training",
        *_training(weights, training),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _front_matter(agent: str, env: str, returns: Mapping[str, Any]) -> str:
    """Return YAML whose values are written as JSON, which quotes all text."""
    agent, env = printable(agent), printable(env)
    value = f"{returns['mean']:.2f} +/- {returns['std'] or 0:.2f}"
    result = {
        "task": {"type": TASK, "name": TASK},
        "dataset": {"type": slug(env), "name": env},
        "metrics": [{"type": "mean_reward", "name": "mean_reward", "value": value}],
    }
    fields = {
        "library_name": DISTRIBUTION,
        "pipeline_tag": TASK,
        "tags": [slug(env), slug(agent), TASK, "deep-reinforcement-learning"],
        "model-index": [{"name": agent, "results": [result]}],
    }
    lines = [f"{key}: {json.dumps(each, ensure_ascii=False)}" for key, each in fields.items()]
    return "\n".join(["---", *lines, "---"])


def _usage(weights: Weights, env: str, episodes: int, can_draw: bool) -> str:
    names = [weights.policy, *code_names(weights.env_settings, weights.config)]
    withheld = withheld_in(weights.env_settings, "env")
    if env == FACTORY or NOTEBOOK in map(package, [env, *names]):
        call = f'zoo.evaluate(env, "{ADDRESS}", imports="{NOTEBOOK}"{_set_argument(withheld)})'
        return _block("python", f"{call}  # env is its class or factory")
    words = [env, "--weights", ADDRESS, *_import_flags(names, env), *_set_flags(withheld)]
    lines = [f"zoo eval {shlex.join(words)} --episodes {episodes}"]
    if can_draw:
        lines.append(f"zoo play {shlex.join(words)}")
    return _block("sh", *lines)


def _import_flags(names: Sequence[str], env: str) -> list[str]:
    needed = needed_imports(names, env)
    return [word for module in needed for word in ("--import", module)]


def _set_flags(withheld: Sequence[str]) -> list[str]:
    return [word for name in withheld for word in ("--set", f"{name}=VALUE")]


def _set_argument(withheld: Sequence[str]) -> str:
    pairs = ", ".join(f"{json.dumps(name)}: VALUE" for name in withheld)
    return f", settings={{{pairs}}}" if withheld else ""


def _settings(settings: Mapping[str, Any]) -> list[str]:
    blocks = []
    if settings:
        lines = [f"env.{key} = {typed(value)}" for key, value in settings.items()]
        blocks += ["The weights record these settings of the env:", _block("text", *lines)]
    if withheld := withheld_in(settings, "env"):
        names = ", ".join(map(_code, withheld))
        blocks.append(f"The author withheld {names}. Supply your own in place of each `VALUE`.")
    return blocks


def _needed_code(modules: Sequence[str]) -> str:
    names = ["classes from a notebook" if each == NOTEBOOK else _code(each) for each in modules]
    return f"It also needs code that is not in this folder: {', '.join(names)}." if names else ""


def _training(weights: Weights, training: Training | str | None) -> list[str]:
    if not isinstance(training, Training):
        return [_block("sh", training) if training else "The training's settings are not recorded."]
    about = training.tables["about"]
    withheld = [name for key in SECTIONS for name in withheld_in(training.tables[key], key)]
    if NOTEBOOK in map(package, (weights.agent, weights.env)):
        call = f'zoo.train(agent, env, config="{training.file}"{_set_argument(withheld)})'
        command = _block("python", call)
    else:
        words = ["zoo", "train", weights.agent, weights.env, "--config", training.file]
        words += _import_flags(code_names(weights.env_settings, weights.config), weights.env)
        words += _set_flags(withheld)
        for flag in ("weights", "data"):
            for name in several(about.get(flag)):
                words += [f"--{flag}", flag.upper() if name == WITHHELD else name]
        command = _block("sh", shlex.join(words))
    return [
        command,
        "That trains for the run's whole budget. A word in capitals stands for something that was "
        "withheld, and any other file that it names is not in this folder. It gives these very "
        "weights only with the same versions, backend and kind of processor, and if the run was "
        "neither stopped early nor given a larger budget later.",
    ]


def _fence(text: str, shortest: int) -> str:
    """Return more backticks than `text` has in a row."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(name: str) -> str:
    text, fence = printable(name), _fence(name, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"{fence}{text}{fence}"


def _cell(name: str) -> str:
    return _code(name).replace("|", "\\|")


def _block(language: str, *lines: str) -> str:
    text = "\n".join(map(printable, lines))
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"
