"""From what a user gives as weights to a policy and the env that it is to play."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium import Space, spaces

from zoo.envs.identity import gymnasium_id, same_env
from zoo.envs.recipe import EnvLike, Recipe
from zoo.envs.spaces import layout
from zoo.errors import ZooError, suggest
from zoo.plugins.catalog import catalog
from zoo.policies.base import Policy, RandomPolicy
from zoo.policies.foreign import Foreign, WeightsLike
from zoo.policies.heads import Head
from zoo.policies.weights import Weights
from zoo.storage.files import StrPath, user_path
from zoo.storage.run_folder import BEST, is_run


def load(
    weights: StrPath | None = None,
    env: EnvLike | None = None,
    *,
    trust_pickle: bool = False,
    vec_normalize: StrPath | None = None,
) -> Policy:
    """The policy in a weights file or a run folder, or a shipped or scripted one by its name.

    `env` picks among shipped and scripted policies, and `None` is the best shipped for it.
    The other two are for an SB3 model.zip, which is a pickle, and its VecNormalize file.
    """
    foreign = Foreign(trust_pickle, vec_normalize)
    policy, recipe = _find(weights, None if env is None else Recipe.of(env), {}, foreign)
    if env is not None and recipe is not None:
        check_fit(policy, recipe)
    policy._recipe = recipe
    return policy


def pair(
    weights: WeightsLike,
    env: EnvLike | None,
    env_settings: Mapping[str, Any],
    foreign: Foreign,
    head: str | None = None,
) -> tuple[Policy, Recipe]:
    """A policy and its env, rebuilt with the policy's own settings under `env_settings`."""
    policy, recipe = _find(weights, None if env is None else Recipe.of(env), env_settings, foreign)
    if recipe is None:
        raise ZooError("This policy knows no env. Name the one to play it on.")
    check_fit(policy, recipe)
    return policy if head is None else Head.on(policy, head), recipe


def _find(
    weights: WeightsLike, asked: Recipe | None, overrides: Mapping[str, Any], foreign: Foreign
) -> tuple[Policy, Recipe | None]:
    wanted = asked and asked.updated(overrides)
    if isinstance(weights, Policy):
        policy, own = weights, weights._recipe
    elif wanted and (script := _scripts(wanted).get(_name(weights))):
        policy, own = _scripted(script, _name(weights), wanted)
    elif imported := foreign.open(path := locate(weights, asked), wanted):
        return imported, wanted and wanted.updated(imported.env_settings)
    else:
        stored = Weights.read(path)
        policy, own = stored.build(), stored.recipe()
    if foreign.vec_normalize is not None:
        raise ZooError("--vec-normalize is for a model.zip. zoo's weights hold their statistics.")
    recipe = asked or own
    if asked and own:
        recipe = inherit(as_recorded(asked, own, policy.observation_space), own)
    return policy, recipe and recipe.updated(overrides)


def inherit(asked: Recipe, trained: Recipe) -> Recipe:
    """`asked`, with the settings that a policy was trained with, as far as they apply."""
    same = same_env(asked.name, trained.name)
    kept = {key: v for key, v in trained.settings.items() if same or key == "frame_stack"}
    return asked.updated(kept | dict(asked.settings))


def as_recorded(asked: Recipe, recorded: Recipe, observations: Space[Any]) -> Recipe:
    """Return Gymnasium's env in place of zoo's, if the user's alias is the id that a file records.

    ALE/Pong-v5 usually stands for atari/pong. It still does if only that has these `observations`.
    """
    own = Recipe(gymnasium_id(asked.alias))
    if own.name not in gymnasium.registry or not same_env(own.name, recorded.name):
        return asked
    if _shows(asked, observations) and not _shows(inherit(own, recorded), observations):
        return asked
    return own


def _shows(recipe: Recipe, observations: Space[Any]) -> bool:
    with recipe.make() as env:
        shown = env.observation_space
    return layout(shown) == layout(observations)


def _name(weights: StrPath | None) -> str:
    """`weights` as a policy's name, unless a file or a run goes by it."""
    if not isinstance(weights, str) or user_path(weights).is_file() or is_run(user_path(weights)):
        return ""
    return weights.casefold()


def _scripts(recipe: Recipe) -> dict[str, Any]:
    own = {} if recipe.factory else recipe.entry().scripted
    return {"random": RandomPolicy} | {name.casefold(): target for name, target in own.items()}


def _script_class(target: Any, recipe: Recipe) -> Any:
    return recipe.entry().load(target) if isinstance(target, str) else target


def _scripted(target: Any, name: str, recipe: Recipe) -> tuple[Policy, Recipe]:
    script = _script_class(target, recipe)
    given = recipe.resolved().settings
    for key, needed in script.env_settings.items():
        if key in recipe.settings and given[key] != needed:
            raise ZooError(f"The policy '{name}' needs env.{key}={needed}. Drop that setting.")
    recipe = recipe.updated(script.env_settings)
    with recipe.make() as env:
        observations, actions = env.observation_space, env.action_space
    return script(observations, actions), recipe


def locate(weights: StrPath | None, recipe: Recipe | None) -> Path:
    """The weights file that a path, a run folder or a shipped name stands for."""
    if weights is None:
        if recipe is None:
            raise ZooError("Give weights, or an env whose shipped weights you want.")
        if best := catalog().shipped(recipe.name):
            return best[0].file
        raise ZooError(
            f"No weights ship for {recipe.name}. Train some with `zoo train AGENT {recipe.name}`, "
            f"or give --weights one of: {', '.join(_scripts(recipe))}."
        )
    shipped = {weights.name.casefold(): weights.file for weights in catalog().shipped(None)}
    if file := shipped.get(_name(weights)):
        return file
    path = user_path(weights)
    if path.is_dir() and not (path / BEST).exists():
        fix = f"`zoo resume {path}` writes it again" if is_run(path) else "Give a run folder"
        raise ZooError(f"The folder {path} has no {BEST}. {fix}.")
    if path.exists():
        return path / BEST if path.is_dir() else path
    scripts = _scripts(recipe) if recipe else {}
    neighbours = [str(other) for other in path.parent.glob("*")]
    hint = "Check the path, or see `zoo list weights`." + (
        "" if recipe else " Scripts need an env."
    )
    advice = suggest(str(weights), {*shipped, *scripts, *neighbours} - {str(weights)}, hint)
    if _name(weights) in scripts:
        raise ZooError(f"'{weights}' is a scripted policy, and has no network. Give a run folder.")
    raise ZooError(f"There is no weights file, run folder or policy called '{weights}'. {advice}")


def opponent(
    weights: StrPath | Policy, recipe: Recipe, observations: Space[Any], actions: Space[Any]
) -> Policy:
    """The policy for a seat with these spaces. The env settings in its weights play no part."""
    if isinstance(weights, Policy):
        policy = weights
    elif not isinstance(weights, str | PathLike):
        raise ZooError(f"An opponent is a name, a path or a zoo.Policy, and not {weights!r}.")
    elif script := _scripts(recipe).get(_name(weights)):
        policy = _script_class(script, recipe)(observations, actions)
    else:
        policy = Weights.read(locate(weights, recipe)).build()
    subject = f"The weights of the opponent '{label(weights)}'"
    _compare(subject, policy, recipe.name, observations, actions)
    return policy


def stored_opponent(recipe: Recipe) -> Weights | None:
    """The weights behind env.opponent, if it names a file, a run or shipped weights."""
    given = recipe.settings.get("opponent") if recipe.seats("opponent") else None
    if not isinstance(given, str | PathLike) or _name(given) in _scripts(recipe):
        return None
    return Weights.read(locate(given, recipe))


def label(weights: WeightsLike) -> str:
    """What to call a policy in a report."""
    if isinstance(weights, Policy):
        return weights.kind or type(weights).__name__
    return "shipped weights" if weights is None else str(weights)


def check_fit(policy: Policy, recipe: Recipe) -> None:
    with recipe.make() as env:
        _compare("These weights", policy, recipe.name, env.observation_space, env.action_space)


def _compare(
    subject: str, policy: Policy, env: str, observations: Space[Any], actions: Space[Any]
) -> None:
    for what, ours, theirs in (
        ("observations", layout(policy.observation_space), layout(observations)),
        ("actions", _described(policy.action_space), _described(actions)),
    ):
        if ours != theirs:
            raise ZooError(
                f"{subject} do not fit {env}: their {what} are {ours}, and the env's are {theirs}. "
                "Use the env and settings that they were trained with. For zoo's own weights, "
                "`zoo info` shows those."
            )


def _described(actions: Space[Any]) -> str:
    """Datasets do not keep a discrete space's integer type, so that is left out."""
    return layout(actions) if isinstance(actions, spaces.Discrete) else str(actions)
