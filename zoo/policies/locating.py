"""Resolves a name or a path to a weights file or a scripted policy."""

from os import PathLike
from pathlib import Path
from typing import Any, cast

from zoo.envs.config import EnvConfig, EnvLike
from zoo.envs.description import EnvBuilder
from zoo.errors import ZooError, suggest
from zoo.plugins.catalog import Shipped, catalog
from zoo.plugins.registry import registry
from zoo.policies import hub
from zoo.protocols.policy import Policy, RandomPolicy
from zoo.storage.files import StrPath, user_path
from zoo.storage.run_folder import BEST, is_run

WeightsLike = StrPath | Policy | None


def policy_name(weights: StrPath | None) -> str:
    """Return `weights` as a policy's name, or "" if it is the path of a file or a run."""
    if not isinstance(weights, str) or user_path(weights).is_file() or is_run(user_path(weights)):
        return ""
    return weights.casefold()


def env_and_weights(
    env: EnvLike | None, weights: WeightsLike
) -> tuple[EnvLike | None, WeightsLike]:
    """Take a run folder in the env's place for the weights, which name their env."""
    is_path = isinstance(env, str | PathLike) and weights is None and is_run(user_path(env))
    if is_path and not (isinstance(env, str) and registry().find("env", env)):
        return None, cast(StrPath, env)
    return env, weights


def shipped_by_name() -> dict[str, Shipped]:
    return {weights.name.casefold(): weights for weights in catalog().shipped(None)}


def scripts_of(env: EnvConfig | EnvBuilder) -> dict[str, Any]:
    return {"random": RandomPolicy} | {name.casefold(): each for name, each in env.scripted.items()}


def script_class(weights: StrPath | None, env: EnvConfig | EnvBuilder) -> type[Policy] | None:
    """Return the class of the scripted policy that `weights` names, if it names one."""
    target = scripts_of(env).get(policy_name(weights))
    found: type[Policy] | None = env.entry.load(target) if target and env.entry else target
    return found


def locate(
    weights: StrPath | None, env: EnvConfig | EnvBuilder | None, with_neighbours: bool = False
) -> Path:
    """Return the weights file for a path, a folder, shipped weights or an hf:// address.

    `with_neighbours` also downloads the files around another library's weights.
    """
    if weights is None:
        if env is None:
            raise ZooError("Give weights, or an env whose shipped weights you want.")
        if best := catalog().shipped(env.name):
            return best[0].file
        raise ZooError(
            f"No weights ship for {env.name}. Train some with `zoo train AGENT {env.name}`, "
            f"or give --weights one of: {', '.join(scripts_of(env))}."
        )
    if hub.is_address(weights):
        return hub.download(str(weights), with_neighbours)
    shipped = shipped_by_name()
    if record := shipped.get(policy_name(weights)):
        return record.file
    path = user_path(weights)
    if path.exists():
        return _weights_in(path) if path.is_dir() else path
    scripts = scripts_of(env) if env else {}
    if policy_name(weights) in scripts:
        raise ZooError(f"'{weights}' is a scripted policy, and has no network. Give a run folder.")
    known = {*shipped, *scripts, *map(str, path.parent.glob("*"))} - {str(weights)}
    hint = "Check the path, or see `zoo list weights`."
    advice = suggest(str(weights), known, hint if env else f"{hint} Scripts need an env.")
    raise ZooError(f"There is no weights file, run folder or policy called '{weights}'. {advice}")


def _weights_in(folder: Path) -> Path:
    """Return the folder's best weights, or else its one model from another library."""
    if (folder / BEST).exists():
        return folder / BEST
    if is_run(folder):
        raise ZooError(f"The folder {folder} has no {BEST}. `zoo resume {folder}` writes it again.")
    models = sorted(file for file in folder.glob("*") if registry().find("importer", file.suffix))
    if len(models) > 1:
        raise ZooError(f"{folder} has several models. Name one: {', '.join(map(str, models))}.")
    if not models:
        raise ZooError(f"The folder {folder} has no {BEST}. Give a run folder.")
    return models[0]


def label(weights: WeightsLike) -> str:
    """Return the policy's name for a report."""
    if isinstance(weights, Policy):
        return weights.kind or type(weights).__name__
    return "shipped weights" if weights is None else str(weights)
