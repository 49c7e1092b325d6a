"""Writes the model card of shared weights. Names come from users' files, and stay text in it."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from zoo.envs.config import FACTORY
from zoo.plugins.imports import needed_imports, wrapper_names
from zoo.plugins.registry import DISTRIBUTION
from zoo.policies.weights import Weights
from zoo.storage.files import slug
from zoo.storage.run_folder import BEST
from zoo.terminal import counted, number, printable

TASK = "reinforcement-learning"
ADDRESS = "hf://OWNER/REPO"


def model_card(
    weights: Weights, score: Mapping[str, Any], command: str | None, has_video: bool
) -> str:
    """Return Markdown, with the Hub's metadata at its top. `score` is from `zoo.evaluate`."""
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
        f"This policy was trained with zoo for {counted(weights.steps, 'step')}, with the seed "
        f"{weights.seed}. Its versions were {versions}.",
        "`replay.mp4` shows it playing." if has_video else "",
        "## Score",
        f"These figures are over {counted(score['episodes'], 'episode')}{against}, with {mode} "
        "actions.",
        "\n".join(["| Metric | Mean | Standard deviation |", "|---|---|---|", *rows]),
        "## Using it",
        f"Install zoo with its extra `hub`, and put this repository's name for `OWNER/REPO`. "
        f"`{BEST}` holds arrays and settings, and no code.",
        _usage(weights, env, score["episodes"], has_video),
        "## Training",
        _block("sh", command)
        if command
        else "The weights do not record their training's settings.",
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
    if env == FACTORY:
        return _block("python", f'zoo.evaluate(make_env, "{ADDRESS}")  # make_env builds the env')
    words = [env, "--weights", ADDRESS]
    for module in needed_imports([weights.policy, *wrapper_names(weights.env_settings)], env):
        words += ["--import", module]
    lines = [f"zoo eval {shlex.join(words)} --episodes {episodes}"]
    if can_draw:
        lines.append(f"zoo play {shlex.join(words)}")
    return _block("sh", *lines)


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
